// Package results owns all that travels over NATS: output, results, the content
// of blobs, and calls to a worker. It is the only importer of nats.go.
//
// JetStream holds bytes and never the truth about a job. The ledger says how
// many bytes there should be, so any loss here is noticed.
package results

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/internal/version"
)

const (
	callTimeout = 5 * time.Second
	retryPause  = 200 * time.Millisecond
)

var (
	// ErrUnavailable marks a call that got no clear reply.
	ErrUnavailable = errors.New("NATS is unavailable")
	// ErrFull means that a stream, or the disk under it, has no room.
	ErrFull = errors.New("JetStream is full")
	// ErrMissing means that bytes which were stored are no longer there.
	ErrMissing = errors.New("JetStream no longer has the data")
)

// oldestNATS is the first version whose direct gets take a start time.
const oldestNATS = "2.11"

// leastPayload is the max_payload that a result message may need.
const leastPayload = 1 << 20

// Store is a daemon's connections to NATS. It is safe for concurrent use.
//
// NATS drops a connection for which it has 64 MiB waiting. So the main one gets only
// small messages and a bounded number of stored ones. What others send at their own
// pace, to byte streams and to watches, comes by connections of its own.
type Store struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	log    *slog.Logger
	closed <-chan struct{}
	// url and options are what the other connections are made from.
	url     string
	options []nats.Option

	fetches  fetches
	carriers carriers
	watches  watches

	mu      sync.Mutex
	streams map[string]jetstream.Stream
}

// Open connects, and checks that the server will do. After that it reconnects for ever.
func Open(natsURL, name string, log *slog.Logger) (*Store, error) {
	natsURL, secure, err := cutTLS(natsURL)
	if err != nil {
		return nil, err
	}
	s := &Store{log: log, url: natsURL, streams: map[string]jetstream.Stream{}}
	s.options = []nats.Option{
		nats.Name(name), secure,
		nats.MaxReconnects(-1), nats.ReconnectWait(retryPause), nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(5 * time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(callTimeout),
		// Whatever must arrive is sent again by its owner, so nothing waits here for a reconnect.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrSlowConsumer) { // watchers drop messages on purpose
				log.Warn("NATS reported an error", "error", err)
			}
		}),
	}
	main, err := s.connect(natsURL, "calls")
	if err != nil {
		if withSecret, ok := errors.AsType[*url.Error](err); ok {
			return nil, fmt.Errorf("read the NATS URL: %w; write it as nats://[TOKEN@]HOST:PORT", withSecret.Err)
		}
		if errors.Is(err, nats.ErrAuthorization) {
			err = fmt.Errorf("%w; correct the token or password in the URL", err)
		} else {
			err = fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		return nil, fmt.Errorf("connect to NATS at %s: %w", PublicURL(natsURL), err)
	}
	s.conn, s.closed = main.Conn, main.closed
	s.fetches = fetches{conn: s.conn, room: semaphore.NewWeighted(maxFetchBytes)}
	s.carriers.connect = func() (*link, error) { return s.connectAgain("streams") }
	s.watches.connect = func() (*link, error) { return s.connectAgain("watches", nats.RetryOnFailedConnect(true)) }
	if err = s.checkServer(); err == nil {
		s.js, err = jetstream.New(s.conn, jetstream.WithDefaultTimeout(callTimeout))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("connect to NATS at %s: %w", PublicURL(natsURL), err)
	}
	return s, nil
}

func (s *Store) checkServer() error {
	if found := s.conn.ConnectedServerVersion(); version.Before(found, oldestNATS) {
		return fmt.Errorf("the server has version %s, and sandq needs %s or later; upgrade NATS", found, oldestNATS)
	}
	if found := s.conn.MaxPayload(); found < leastPayload {
		return fmt.Errorf("the server has a max_payload of %d bytes, and sandq needs %d; raise it in the server's configuration", found, leastPayload)
	}
	return nil
}

// link is one connection.
type link struct {
	*nats.Conn
	// closed is closed after its last callback.
	closed chan struct{}
}

func (s *Store) connect(natsURL, purpose string, more ...nats.Option) (l *link, err error) {
	l = &link{closed: make(chan struct{})}
	l.Conn, err = nats.Connect(natsURL, slices.Concat(s.options, more, []nats.Option{
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				s.log.Warn("lost the connection to NATS", "for", purpose, "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { s.log.Info("reconnected to NATS", "for", purpose) }),
		nats.ClosedHandler(func(*nats.Conn) { close(l.closed) }),
	})...)
	return l, err
}

// connectAgain makes one more connection. It first tries the server of the main one,
// which is alive even if all those in the URL are not.
func (s *Store) connectAgain(purpose string, more ...nats.Option) (*link, error) {
	return s.connect(s.conn.ConnectedUrl()+","+s.url, purpose, append(more, nats.DontRandomize())...)
}

// close sends what is buffered and disconnects.
func (l *link) close() {
	l.Close()
	<-l.closed
}

// PublicURL returns a list of NATS URLs without their credentials and files.
func PublicURL(natsURL string) string {
	servers := strings.Split(natsURL, ",")
	for i, server := range servers {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			scheme, _, hasScheme := strings.Cut(server[:at], "://")
			if servers[i] = server[at+1:]; hasScheme {
				servers[i] = scheme + "://" + servers[i]
			}
		}
		servers[i], _, _ = strings.Cut(servers[i], "?")
	}
	return strings.Join(servers, ",")
}

// Connected reports whether there is a connection, as far as this side knows.
func (s *Store) Connected() bool { return s.conn.IsConnected() }

// Ping reports whether the server answers.
func (s *Store) Ping(ctx context.Context) error {
	if !s.Connected() {
		return ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return classify(s.conn.FlushWithContext(ctx))
}

// Close sends what is buffered and disconnects.
func (s *Store) Close() {
	s.watches.close()
	s.carriers.close()
	s.conn.Close()
	<-s.closed
	s.fetches.settling.Wait()
}

// store adds a message to the stream that takes its subject.
func (s *Store) store(ctx context.Context, msg *nats.Msg) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.js.PublishMsg(ctx, msg)
	return classify(err)
}

func (s *Store) stream(ctx context.Context, name string) (jetstream.Stream, error) {
	s.mu.Lock()
	stream := s.streams[name]
	s.mu.Unlock()
	if stream != nil {
		return stream, nil
	}
	stream, err := s.js.Stream(ctx, name)
	if err != nil {
		return nil, classify(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[name] = stream
	return stream, nil
}

// JetStream's codes for a lack of room.
const (
	codeAccountResourcesExceeded jetstream.ErrorCode = 10002
	codeInsufficientResources    jetstream.ErrorCode = 10023
	codeStorageExceeded          jetstream.ErrorCode = 10047
	codeStoreFailed              jetstream.ErrorCode = 10077
)

func classify(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case codeStoreFailed:
			if strings.Contains(refusal.Description, "closed") { // the server is stopping
				break
			}
			fallthrough
		case codeAccountResourcesExceeded, codeInsufficientResources, codeStorageExceeded:
			return fmt.Errorf("%w: %w", ErrFull, err)
		}
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
