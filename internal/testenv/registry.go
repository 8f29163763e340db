//go:build linux

package testenv

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandq/sandq/api"
)

// Registry is an image registry on loopback that wants a password for every request.
type Registry struct {
	// Host is its address and port.
	Host               string
	Username, Password string
	// Stop stops it before the test ends.
	Stop func()

	transport http.RoundTripper
}

// StartRegistry starts an empty registry that lives as long as the test.
func StartRegistry(t testing.TB) *Registry {
	t.Helper()
	r := &Registry{Username: "tester", Password: api.NewID()}
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if username, password, _ := req.BasicAuth(); username != r.Username || password != r.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	r.Host, r.Stop, r.transport = server.Listener.Addr().String(), server.Close, server.Client().Transport
	return r
}

// Push stores an image under a name such as "team/app:1", and returns its full reference.
func (r *Registry) Push(t testing.TB, tagged string, img Image) string {
	t.Helper()
	full := r.Host + "/" + tagged
	ref, err := name.ParseReference(full)
	Must(t, err)
	login := &authn.Basic{Username: r.Username, Password: r.Password}
	Must(t, remote.Write(ref, img, remote.WithContext(t.Context()), remote.WithAuth(login), remote.WithTransport(r.transport)))
	return full
}
