//go:build linux

package tenants_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// authority is a private CA whose files are in a folder.
type authority struct {
	t    *testing.T
	dir  string
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newAuthority(t *testing.T) *authority {
	a := &authority{t: t, dir: t.TempDir()}
	a.cert, a.key = a.issue("ca", "ca")
	return a
}

func (a *authority) path(name string) string { return filepath.Join(a.dir, name) }

// issue writes FILE.pem and FILE.key, for loopback. The first is the authority's own.
func (a *authority) issue(file, name string) (*x509.Certificate, *ecdsa.PrivateKey) {
	t := a.t
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, BasicConstraintsValid: true, IsCA: a.cert == nil,
	}
	parent, signer := a.cert, a.key
	if cert.IsCA {
		parent, signer, cert.KeyUsage = cert, key, x509.KeyUsageCertSign
	}
	der := must(x509.CreateCertificate(rand.Reader, cert, parent, &key.PublicKey, signer))(t)
	testenv.Must(t, errors.Join(
		os.WriteFile(a.path(file+".pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600),
		os.WriteFile(a.path(file+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)}), 0o600)))
	return must(x509.ParseCertificate(der))(t), key
}

// operatorsNATS has an account with a name, and wants a certificate from every client.
const operatorsNATS = `
listen: "127.0.0.1:%[1]d"
jetstream { store_dir: "%[2]s/nats" }
tls { cert_file: "%[2]s/server.pem", key_file: "%[2]s/server.key", ca_file: "%[2]s/ca.pem", verify: true, timeout: 60 }
accounts { SANDQ { jetstream: enabled, users: [{user: sandq, password: s3cret}] } }
authorization { timeout: 60, auth_callout { issuer: %[3]s, account: SANDQ, auth_users: [sandq] } }
`

// secureServers starts a Redis and a NATS that want TLS and client certificates.
func secureServers(t *testing.T, ca *authority, issuer string) (redisURL, natsURL string) {
	ca.issue("server", "server")
	redisPort, natsPort := testenv.Port(t), testenv.Port(t)
	redis := testenv.StartRedis(t, fmt.Sprint("tls-port ", redisPort),
		"tls-cert-file "+ca.path("server.pem"), "tls-key-file "+ca.path("server.key"), "tls-ca-cert-file "+ca.path("ca.pem"))
	testenv.Must(t, os.WriteFile(ca.path("nats.conf"), fmt.Appendf(nil, operatorsNATS, natsPort, ca.dir, issuer), 0o600))
	options := must(server.ProcessConfigFile(ca.path("nats.conf")))(t)
	options.NoSigs = true
	bus := must(server.NewServer(options))(t)
	bus.Start()
	t.Cleanup(func() {
		bus.Shutdown()
		bus.WaitForShutdown()
	})
	if !bus.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return fmt.Sprintf("rediss://:%s@127.0.0.1:%d", redis.Password, redisPort), fmt.Sprintf("tls://sandq:s3cret@127.0.0.1:%d", natsPort)
}

func TestOperatorsFleetSpeaksTLSOnEverySide(t *testing.T) {
	ca, foreign, ctx := newAuthority(t), newAuthority(t), t.Context()
	printed, _, err := admin(t).sandq("", "token", "nats-key")
	testenv.Must(t, err)
	keys := strings.Fields(printed)
	redisURL, natsURL := secureServers(t, ca, strings.TrimPrefix(keys[0], "SANDQ_NATS_ISSUER="))
	ca.issue("daemon", "daemon")
	ca.issue("api", "first")
	files := "?ca_file=" + ca.path("ca.pem") + "&cert_file=" + ca.path("daemon.pem") + "&key_file=" + ca.path("daemon.key")

	// A Connect that waited for any of these would never return.
	for _, c := range []struct{ redis, nats, want string }{
		{redisURL, natsURL + files, "?ca_file=PATH"},
		{redisURL + files, natsURL + "?ca_file=" + foreign.path("ca.pem"), "?ca_file=PATH"},
		{strings.Replace(redisURL, "rediss", "redis", 1) + files, natsURL, "must start with rediss://"},
		{redisURL + "?ca_file=" + ca.path("absent"), natsURL, "no such file"},
		{redisURL + "?ca_file=" + ca.path("ca.key"), natsURL, "holds no certificate"},
		{redisURL + "?cert_file=" + ca.path("daemon.pem"), natsURL, "give both files"},
		{redisURL + files, natsURL + "?cafile=x", "takes only ca_file"},
	} {
		if _, err := backend.Connect(ctx, backend.Config{RedisURL: c.redis, NATSURL: c.nats}, testenv.Logger(t)); err == nil ||
			!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}

	address, token := fmt.Sprint("127.0.0.1:", testenv.Port(t)), api.NewID()
	testenv.Must(t, os.WriteFile(ca.path("token"), []byte(token+"\n"), 0o600))
	daemon := exec.Command(fleet.Program(t, "cmd/dispatcher"), "--listen", address, "--token-file", ca.path("token"), "--storage-mb=64",
		"--redis-url", redisURL+files, "--nats-url", natsURL+files, "--nats-account=SANDQ", "--nats-grant=3s",
		"--tls-cert-file", ca.path("api.pem"), "--tls-key-file", ca.path("api.key"))
	daemon.Env, daemon.Stderr, daemon.SysProcAttr = append(os.Environ(), keys[1]), t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, daemon.Start())
	defer func() { testenv.Must(t, errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())) }()

	roots := x509.NewCertPool()
	roots.AddCert(ca.cert)
	served := func() string {
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots})
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	testenv.Eventually(t, "the dispatcher serves its certificate", func() bool { return served() == "first" })
	testenv.Must(t, os.WriteFile(ca.path("api.pem"), []byte("half"), 0o600))
	if name := served(); name != "first" {
		t.Errorf("with a broken file it serves %q", name)
	}
	ca.issue("api", "renewed")
	if served() != "renewed" {
		t.Errorf("after the renewal it serves %q", served())
	}

	operator := caller{t: t, url: "https://" + address, token: token}
	if _, stderr, err := operator.sandq("", "token", "list"); err == nil || !strings.Contains(stderr, "SANDQ_CA_FILE") {
		t.Errorf("without the CA: %v, %s", err, stderr)
	}
	t.Setenv("SANDQ_CA_FILE", ca.path("ca.pem"))
	printed, stderr, err := operator.sandq("", "token", "create", "--tenant", "team")
	if err != nil {
		t.Fatal(err, stderr)
	}
	user := must(client.New(client.Config{URL: operator.url, Token: printed, CAFile: ca.path("ca.pem")}))(t)
	defer user.Close()
	me := must(user.Me(ctx))(t)
	if me.NATSURL != strings.Replace(natsURL, "sandq:s3cret@", "", 1) {
		t.Errorf("callers are told %s", me.NATSURL)
	}

	// The subscriber outlasts its grants for as long as its token works.
	renewed, closed := make(chan struct{}, 100), make(chan struct{})
	conn := must(nats.Connect(me.NATSURL, nats.Token(strings.TrimSpace(printed)), nats.Timeout(time.Minute), nats.ReconnectWait(10*time.Millisecond),
		nats.RootCAs(ca.path("ca.pem")), nats.ClientCert(ca.path("daemon.pem"), ca.path("daemon.key")), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
		nats.ReconnectHandler(func(*nats.Conn) { renewed <- struct{}{} }), nats.ClosedHandler(func(*nats.Conn) { close(closed) })))(t)
	defer conn.Close()
	select {
	case <-renewed:
	case <-closed:
		t.Fatalf("the grant was not renewed: %v", conn.LastError())
	}
	if _, stderr, err := operator.sandq("", "token", "revoke", me.TokenID); err != nil {
		t.Fatal(err, stderr)
	}
	testenv.Eventually(t, "NATS has put the subscriber out", conn.IsClosed)
}
