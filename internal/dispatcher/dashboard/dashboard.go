// Package dashboard serves the dispatcher's web page. The files hold no data and
// need no token: the page asks for one, and is then a client of the HTTP API.
package dashboard

import (
	"bytes"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

//go:embed assets
var assets embed.FS

// policy allows only these files and the API. With Trusted Types, the browser
// refuses any code that would turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// mediaTypes does not rely on the machine's list, since a module with a wrong type does not load.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// New returns the page at /dashboard/. All its links are relative, so a proxy may add a prefix.
func New() router.Protocol { return router.Protocol{Mount: mount} }

func mount(mux *http.ServeMux) {
	for _, from := range []string{"GET /{$}", "GET /dashboard"} {
		mux.HandleFunc(from, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "dashboard/")
			w.WriteHeader(http.StatusFound)
		})
	}
	files, _ := fs.Glob(assets, "assets/*") // the pattern is well formed
	for _, file := range files {
		name := path.Base(file)
		if name == "index.html" {
			name = "{$}"
		}
		mux.Handle("GET /dashboard/"+name, serve(file))
	}
}

func serve(file string) http.HandlerFunc {
	content, _ := assets.ReadFile(file) // it was just listed
	headers := map[string]string{
		"Content-Type": mediaTypes[path.Ext(file)], "ETag": `"` + api.Digest(content) + `"`, "Cache-Control": "no-cache",
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
		"Cross-Origin-Opener-Policy": "same-origin",
	}
	return func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}
