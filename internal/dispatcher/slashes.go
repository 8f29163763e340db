package dispatcher

import (
	"context"
	"net/http"
	"net/url"
	"strings"
)

// restoreSlashes escapes the slashes within an image's name or a token again. A proxy
// may have decoded them, as nginx does when it serves the API under a prefix.
func (s *server) restoreSlashes(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if escaped := s.escapedPath(r.Context(), r.URL.EscapedPath()); escaped != "" {
			r = r.Clone(r.Context())
			r.URL.RawPath = escaped
		}
		next.ServeHTTP(w, r)
	})
}

// escapedPath returns "" for a path that has no such parameter.
func (s *server) escapedPath(ctx context.Context, path string) string {
	const images, sandboxFusion = "/v1/images/", "/sandboxfusion/"
	if name, found := strings.CutPrefix(path, images); found {
		return images + escapeSlashes(name)
	}
	rest, found := strings.CutPrefix(path, sandboxFusion)
	if !found {
		return ""
	}
	for _, operation := range []string{"/run_code", "/v1/ping"} {
		if parameters, found := strings.CutSuffix(rest, operation); found {
			token, template := s.splitToken(ctx, parameters)
			return sandboxFusion + escapeSlashes(token) + template + operation
		}
	}
	return ""
}

// splitToken takes TOKEN or TOKEN/TEMPLATE. The template keeps its slash.
func (s *server) splitToken(ctx context.Context, parameters string) (token, template string) {
	last := strings.LastIndexByte(parameters, '/')
	if last < 0 {
		return parameters, ""
	}
	if whole, err := url.PathUnescape(parameters); err == nil {
		if _, err := s.keys.Identify(ctx, whole); err == nil {
			return parameters, ""
		}
	}
	return parameters[:last], parameters[last:]
}

func escapeSlashes(segment string) string { return strings.ReplaceAll(segment, "/", "%2F") }
