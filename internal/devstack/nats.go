//go:build linux

package devstack

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sandq/sandq/internal/bus"
)

// NATS describes a NATS server with JetStream, inside this process.
type NATS struct {
	Dir string
	// Host is the IP address to listen on, and loopback if empty.
	Host  string
	Port  int
	Token string
	// Callout makes Token the password of the daemons' user, and has dispatchers
	// with the Issuer decide on all other clients.
	Callout bool
	// MaxStoreBytes is the server's max_file_store. With 0 it has no limit: the streams
	// have their own, and a server whose limit falls below theirs refuses to change them.
	MaxStoreBytes int64
}

const natsUser = "sandq"

// URL returns the server's address with the daemons' credentials.
func (n NATS) URL() string {
	if n.Callout {
		return "nats://" + natsUser + ":" + n.Token + "@" + n.Addr()
	}
	return "nats://" + n.Token + "@" + n.Addr()
}

// Issuer follows from Token, whose holder may do everything in any case.
func (n NATS) Issuer() *bus.Issuer {
	return bus.NewIssuer(sha256.Sum256([]byte("issuer " + n.Token)))
}

// Addr returns the server's host and port.
func (n NATS) Addr() string { return address(n.Host, n.Port) }

// Start starts the server, and returns the function that stops it.
func (n NATS) Start() (stop func(), err error) {
	options := &server.Options{
		Host: listenHost(n.Host), Port: n.Port, Authorization: n.Token,
		JetStream: true, StoreDir: n.Dir, NoSigs: true, DisableJetStreamBanner: true,
		JetStreamMaxStore: cmp.Or(n.MaxStoreBytes, 1<<50), JetStreamMaxMemory: 1 << 20,
	}
	if n.Callout {
		options.Authorization, options.Users, options.AuthTimeout = "", []*server.User{{Username: natsUser, Password: n.Token}}, 5
		options.AuthCallout = &server.AuthCallout{Issuer: n.Issuer().PublicKey, Account: bus.GlobalAccount, AuthUsers: []string{natsUser}}
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	log := new(fatalLog)
	s.SetLogger(log, false, false)
	stop = func() {
		s.Shutdown()
		s.WaitForShutdown()
	}
	s.Start()
	for deadline := time.Now().Add(startTimeout); !s.ReadyForConnections(50 * time.Millisecond); {
		if cause := log.cause.Load(); cause != nil || time.Now().After(deadline) {
			stop()
			if cause == nil {
				return nil, errors.New("NATS did not become ready")
			}
			return nil, fmt.Errorf("start NATS: %s", *cause)
		}
	}
	return stop, nil
}

// fatalLog keeps only the reason why a server gave up.
type fatalLog struct{ cause atomic.Pointer[string] }

func (l *fatalLog) Fatalf(format string, args ...any) {
	l.cause.Store(new(fmt.Sprintf(format, args...)))
}
func (*fatalLog) Noticef(string, ...any) {}
func (*fatalLog) Warnf(string, ...any)   {}
func (*fatalLog) Errorf(string, ...any)  {}
func (*fatalLog) Debugf(string, ...any)  {}
func (*fatalLog) Tracef(string, ...any)  {}
