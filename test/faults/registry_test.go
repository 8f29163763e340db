//go:build linux

package faults_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// slowRegistry has the fleet's image, and answers no request until it is opened.
type slowRegistry struct {
	image string
	asked atomic.Bool
	open  func()
}

func startRegistry(t *testing.T, f *fleet.Fleet) *slowRegistry {
	t.Helper()
	var filled atomic.Bool
	opened, images := make(chan struct{}), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r := &slowRegistry{open: sync.OnceFunc(func() { close(opened) })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if filled.Load() {
			r.asked.Store(true)
			<-opened
		}
		images.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(r.open)
	r.image = server.Listener.Addr().String() + "/actor:1"
	reference, err := name.ParseReference(r.image)
	testenv.Must(t, err)
	testenv.Must(t, remote.Write(reference, f.Image(), remote.WithTransport(server.Client().Transport)))
	filled.Store(true)
	return r
}
