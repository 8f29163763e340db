//go:build linux

package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

func (s *Store) pull(ctx context.Context, src runner.ImageSource) (ocispec.Descriptor, error) {
	if strings.HasPrefix(src.Reference, api.ImportPrefix) {
		return ocispec.Descriptor{}, errors.New("an imported image is in no registry")
	}
	ref, err := reference.ParseDockerRef(src.Reference)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	transport := docker.DefaultHTTPTransport(nil)
	transport.DialContext = withStallTimeout(transport.DialContext)
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport}
	authorizer := docker.NewDockerAuthorizer(
		docker.WithAuthClient(client),
		docker.WithAuthCreds(func(host string) (string, string, error) {
			// A registry can redirect to other hosts, which have no right to the login.
			if own, _ := docker.DefaultHost(reference.Domain(ref)); host != own || src.Credentials == nil {
				return "", "", nil
			}
			return src.Credentials()
		}))
	resolver := docker.NewResolver(docker.ResolverOptions{Hosts: docker.ConfigureDefaultRegistries(
		docker.WithClient(client), docker.WithAuthorizer(authorizer), docker.WithPlainHTTP(docker.MatchLocalhost))})
	pulled, err := s.client.Pull(ctx, ref.String(), containerd.WithResolver(resolver))
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	// The lease holds the content, so a second record would only outlive it.
	return pulled.Target(), ignoreNotFound(s.client.ImageService().Delete(ctx, pulled.Name()))
}

// stallTimeout ends a pull whose registry has gone silent, so that others get its turn.
const stallTimeout = 2 * time.Minute

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

func withStallTimeout(dial dialer) dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return stallConn{conn}, nil
	}
}

type stallConn struct{ net.Conn }

func (c stallConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout)) // fails only if the read will
	return c.Conn.Read(p)
}

func (s *Store) importArchive(ctx context.Context, src runner.ImageSource) (target ocispec.Descriptor, err error) {
	file, err := src.Archive(ctx)
	if err != nil {
		return target, err
	}
	defer file.Close()
	uncompressed, err := compression.DecompressStream(file)
	if err != nil {
		return target, err
	}
	defer uncompressed.Close()
	target, err = archive.ImportIndex(ctx, s.client.ContentStore(), uncompressed)
	if err != nil {
		return target, fmt.Errorf("read it as an OCI or Docker tarball: %w", err)
	}
	// The stream's own checks run at its end, which the tar reader stops short of.
	if _, err := io.Copy(io.Discard, uncompressed); err != nil {
		return target, err
	}
	var index ocispec.Index
	if err := s.readJSON(ctx, target, &index); err != nil {
		return target, err
	}
	return onlyImage(target, index.Manifests)
}

// onlyImage returns the one image of an archive, however many tags it has, or
// the index if it lists one image for several platforms.
func onlyImage(index ocispec.Descriptor, manifests []ocispec.Descriptor) (ocispec.Descriptor, error) {
	byPlatform := map[string]digest.Digest{}
	for _, m := range manifests {
		platform := ""
		if m.Platform != nil {
			platform = m.Platform.OS + "/" + m.Platform.Architecture + "/" + m.Platform.Variant
		}
		if platform == "unknown/unknown/" {
			continue // an attestation
		}
		if other, seen := byPlatform[platform]; seen && other != m.Digest {
			return index, errors.New("the tarball holds several images; save only one")
		}
		byPlatform[platform] = m.Digest
	}
	if len(manifests) > 0 && !slices.ContainsFunc(manifests, func(m ocispec.Descriptor) bool { return m.Digest != manifests[0].Digest }) {
		return manifests[0], nil
	}
	return index, nil
}
