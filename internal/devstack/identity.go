//go:build linux

package devstack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/hostfs"
)

const identityVersion = 1

// identity is a stack's secrets and ports. They stay the same across restarts,
// so that clients can carry on, unless another program has taken a port.
type identity struct {
	V             int    `json:"v"`
	Token         string `json:"token"`
	RedisPassword string `json:"redis_password"`
	NATSToken     string `json:"nats_token"`
	HTTPPort      int    `json:"http_port"`
	RedisPort     int    `json:"redis_port"`
	NATSPort      int    `json:"nats_port"`
}

func loadIdentity(path string) (*identity, error) {
	own := &identity{V: identityVersion}
	data, err := os.ReadFile(path)
	if err == nil {
		err = cmp.Or(json.Unmarshal(data, own), codec.CheckVersion("it", own.V, identityVersion))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w; remove it to get new secrets", path, err)
	}
	for _, secret := range []*string{&own.Token, &own.RedisPassword, &own.NATSToken} {
		*secret = cmp.Or(*secret, api.NewID())
	}
	for _, port := range []*int{&own.HTTPPort, &own.RedisPort, &own.NATSPort} {
		listener, err := net.Listen("tcp", loopback(*port))
		if err != nil {
			if listener, err = net.Listen("tcp", loopback(0)); err != nil {
				return nil, err
			}
		}
		defer listener.Close()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return own, writeJSON(path, own)
}

func (own *identity) tokens(others map[string]string) (*auth.Tokens, error) {
	byTenant := map[string]string{auth.DefaultTenant: own.Token}
	maps.Copy(byTenant, others)
	return auth.NewTokens(byTenant)
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func writeJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return hostfs.WriteFile(path, 0o600, append(data, '\n'))
}
