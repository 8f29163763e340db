// Package image turns a template's description of an image into something that
// every worker resolves to the same bytes: an archive, or a registry digest.
package image

import (
	"context"
	"fmt"
	"net/http"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Pinned is an image as workers get it. One of Archive and Reference is set.
type Pinned struct {
	// Archive is the digest of a blob that holds a tarball.
	Archive   string `json:"archive,omitempty"`
	Reference string `json:"reference,omitempty"`
	Login     Login  `json:"login"`
	// Import is the name under which Archive was imported, if it was.
	Import string `json:"import,omitempty"`
	// Layer is the digest of a blob with one more layer: the result of a setup.
	Layer string `json:"layer,omitempty"`
	// Owner names a template that is for some tenants only, if Login is that template's. Workers cache the
	// image apart for it, or any tenant who named the same reference would get it without the login.
	Owner string `json:"owner,omitempty"`
}

// Login is a registry's user name and password. When it is empty, the Docker
// config file of the machine that asks is used.
type Login struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// Key names the image in a worker's cache and pool.
func (p Pinned) Key() string {
	key := p.Archive + p.Reference
	if p.Layer != "" {
		key += " with " + p.Layer
	}
	if p.Owner != "" {
		key += " of " + p.Owner
	}
	return key
}

// Replace returns the image for a job that asks for ref. It keeps the login only
// for the same registry, so that no other registry ever sees it. A job
// that asks for an import has a revision with that image already.
func (p Pinned) Replace(ref string) Pinned {
	if name, _ := ImportName(ref); IsImport(ref) && name == p.Import {
		return p
	}
	other := Pinned{Reference: ref}
	own, ownErr := name.ParseReference(p.Reference)
	wanted, wantedErr := name.ParseReference(ref)
	if ownErr == nil && wantedErr == nil && own.Context().RegistryStr() == wanted.Context().RegistryStr() {
		other.Login, other.Owner = p.Login, p.Owner
	}
	return other
}

// Credentials returns what to tell the image's registry.
func (p Pinned) Credentials() (user, secret string, err error) {
	ref, err := name.ParseReference(p.Reference)
	if err != nil {
		return "", "", err
	}
	authenticator, err := p.Login.authenticator(ref)
	if err != nil {
		return "", "", err
	}
	config, err := authenticator.Authorization()
	if err != nil {
		return "", "", err
	}
	if config.IdentityToken != "" {
		return "", config.IdentityToken, nil
	}
	return config.Username, config.Password, nil
}

func (l Login) authenticator(ref name.Reference) (authn.Authenticator, error) {
	if l != (Login{}) {
		return &authn.Basic{Username: l.Username, Password: l.Password}, nil
	}
	return authn.DefaultKeychain.Resolve(ref.Context())
}

// CheckReference says what is wrong with the name of an image, if anything is.
func CheckReference(ref string) error {
	_, err := reference.ParseDockerRef(ref)
	if err == nil && IsImport(ref) {
		_, err = ImportName(ref)
	}
	return err
}

// Resolve asks the registry what a tag stands for, and returns the reference by digest.
func Resolve(ctx context.Context, tagged string, login Login) (string, error) {
	ref, err := name.ParseReference(tagged)
	if err != nil {
		return "", err
	}
	if _, pinned := ref.(name.Digest); pinned {
		return tagged, nil
	}
	authenticator, err := login.authenticator(ref)
	if err != nil {
		return "", err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	defer transport.CloseIdleConnections()
	found, err := remote.Head(ref, remote.WithContext(ctx), remote.WithAuth(authenticator), remote.WithTransport(transport))
	if err != nil {
		return "", fmt.Errorf("look up %s: %w", tagged, err)
	}
	return tagged + "@" + found.Digest.String(), nil
}
