package egress_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/egress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a proxy whose outside is made up: whatever address it dials, it gets the
// test's own server, so no packet leaves loopback.
type rig struct {
	*testing.T
	proxy string
	stop  func()

	mu sync.Mutex
	// answers has the addresses of each name, with spaces between them.
	answers          map[string]string
	resolved, dialed []string
}

const (
	public, ownAddress = "93.184.216.34", "93.184.216.99"
	// deadAddress takes no connection.
	deadAddress = "93.184.216.1"
	// noResolver is the answer of a look-up that times out.
	noResolver = "timeout"
)

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s %s [%s%s]", r.Method, r.Host, r.RequestURI, body, r.Header.Get("X-Forwarded-For"), r.Header.Get("Proxy-Authorization"))
}

func newRig(t *testing.T, handler http.HandlerFunc, allow ...string) *rig {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	r := &rig{T: t, answers: map[string]string{}}
	rules, err := egress.Parse(allow)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.proxy, r.stop = listener.Addr().String(), egress.NewGateway(egress.Outside{
		Resolve: func(_ context.Context, name string) (found []netip.Addr, _ error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.resolved = append(r.resolved, name)
			answer, known := r.answers[name]
			if !known {
				answer = public
			}
			if answer == "" || answer == noResolver {
				return nil, &net.DNSError{IsNotFound: answer == "", IsTimeout: answer == noResolver}
			}
			for text := range strings.FieldsSeq(answer) {
				found = append(found, netip.MustParseAddr(text))
			}
			return found, nil
		},
		Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
			r.mu.Lock()
			r.dialed = append(r.dialed, address.String())
			r.mu.Unlock()
			if address.Addr().String() == deadAddress {
				return nil, errors.New("refused")
			}
			return net.Dial("tcp", server.Listener.Addr().String())
		},
		Own: func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(ownAddress)}, nil },
	}).Serve(listener, "team", rules, slog.New(slog.DiscardHandler))
	t.Cleanup(r.stop)
	return r
}

func (r *rig) answer(name, addresses string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers[name] = addresses
}

// seen returns what was resolved and dialed since the last call.
func (r *rig) seen() (resolved, dialed string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	resolved, dialed = strings.Join(r.resolved, " "), strings.Join(r.dialed, " ")
	r.resolved, r.dialed = nil, nil
	return resolved, dialed
}

func (r *rig) send(request string) (*net.TCPConn, *bufio.Reader) {
	conn, err := net.Dial("tcp", r.proxy)
	must(r.T, err)
	r.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, request)
	must(r.T, err)
	return conn.(*net.TCPConn), bufio.NewReader(conn)
}

func connect(target string) string { return "CONNECT " + target + " HTTP/1.1\r\nHost: x\r\n\r\n" }

// status returns the status line of the answer, without its protocol.
func (r *rig) status(request string) string {
	conn, in := r.send(request)
	defer conn.Close()
	line, err := in.ReadString('\n')
	must(r.T, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "HTTP/1.1 "))
}

// expect tries a target with CONNECT and as a URL.
func (r *rig) expect(target, wantStatus, wantDialed string) (status string) {
	r.Helper()
	for _, request := range []string{connect(target), "GET http://" + target + "/ HTTP/1.1\r\nHost: other.test\r\n\r\n"} {
		status = r.status(request)
		if _, dialed := r.seen(); !strings.HasPrefix(status, wantStatus) || dialed != wantDialed {
			r.Errorf("%q got %q and dialed %q; want %s and %q", request, status, dialed, wantStatus, wantDialed)
		}
	}
	return status
}

// hangUp keeps the proxy from reusing a connection, so that each request dials.
func hangUp(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }

func TestOnlyListedHostsAndPortsAreReached(t *testing.T) {
	r := newRig(t, hangUp, "PyPI.test", "*.cdn.test", "git.test:22", "any.test:*", "93.184.216.32/28:8080")
	for target, dialed := range map[string]string{
		"pypi.test:443": public + ":443", "PYPI.test.:80": public + ":80", "a.b.cdn.test:443": public + ":443",
		"git.test:22": public + ":22", "any.test:9": public + ":9", public + ":8080": public + ":8080",
	} {
		r.expect(target, "200", dialed)
	}
	for _, target := range []string{
		"pypi.test:8443", "x.pypi.test:443", "pypi.test.evil.test:443", "cdn.test:443", "evilcdn.test:443", "git.test:443", public + ":443", "93.184.216.48:8080",
	} {
		if status := r.expect(target, "403", ""); !strings.Contains(status, target+" matches no rule") || !strings.Contains(status, "*.cdn.test, git.test:22") {
			t.Errorf("the refusal is %q", status)
		}
	}
	r.status(connect("secret.evil.test:443"))
	if resolved, _ := r.seen(); resolved != "" {
		t.Errorf("%s was looked up, and is not allowed", resolved)
	}
}

func TestSpecialAddressesAreRefusedInEveryForm(t *testing.T) {
	r := newRig(t, hangUp, "*:*", "0.0.0.0/0:*", "[::/0]:*")
	r.answer("inner.test", "")
	unknown := r.expect("inner.test:80", "403", "")
	for kind, addresses := range map[string]string{
		"loopback":         "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
		"private":          "10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254 ::ffff:10.0.0.1 64:ff9b::a00:1",
		"link-local":       "169.254.169.254 fe80::1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe",
		"multicast":        "224.0.0.1 ff02::1",
		"reserved":         "0.0.0.0 :: 255.255.255.255 192.0.0.192 198.18.0.1 ::7f00:1 ::ffff:0:7f00:1 64:ff9b:1::a00:1 2002:7f00:1:: 2001::1 fec0::1 100::1",
		"a cloud's own":    "168.63.129.16",
		"the worker's own": ownAddress + " ::ffff:" + ownAddress,
	} {
		for address := range strings.FieldsSeq(addresses) {
			r.answer("inner.test", address)
			if status := r.expect(net.JoinHostPort(address, "80"), "403", ""); !strings.Contains(status, "that is "+kind) {
				t.Errorf("%s got %q; want it called %s", address, status, kind)
			}
			if status := r.expect("inner.test:80", "403", ""); status != unknown {
				t.Errorf("a name for %s got %q, and one that does not exist %q", address, status, unknown)
			}
		}
	}
	for _, target := range []string{"2130706433:80", "0x7f.1:80", "127.1:80", "0177.0.0.1:80", "[fe80::1%25lo]:80", "a.test:0", "a.test:65536", "a..test:80"} {
		r.expect(target, "400", "")
	}
	for _, address := range []string{"172.32.0.1", "2606:2800:220:1::1", "64:ff9b::5db8:d822"} {
		r.answer("outer.test", address)
		r.expect("outer.test:80", "200", net.JoinHostPort(address, "80"))
	}
}

func TestSpecialAddressIsReachedOnlyOnThePortThatListsIt(t *testing.T) {
	r := newRig(t, hangUp, "mirror.test:*", "10.1.0.0/16:8080", "[fd00::5]:80", ownAddress)
	r.answer("mirror.test", "10.1.2.3")
	r.expect("mirror.test:8080", "200", "10.1.2.3:8080")
	r.expect("mirror.test:6379", "403", "")
	r.expect("[::ffff:10.1.0.9]:8080", "200", "10.1.0.9:8080")
	r.expect("10.2.0.1:8080", "403", "")
	r.expect("[fd00::5]:80", "200", "[fd00::5]:80")
	r.expect(ownAddress+":443", "200", ownAddress+":443")
}

func TestOnlyTheCheckedAddressesAreDialed(t *testing.T) {
	r := newRig(t, hangUp, "*")
	r.answer("mixed.test", "127.0.0.1 "+deadAddress+" 10.0.0.1 "+public)
	r.status(connect("mixed.test:443"))
	if resolved, dialed := r.seen(); resolved != "mixed.test" || dialed != deadAddress+":443 "+public+":443" {
		t.Errorf("it resolved %q and dialed %q", resolved, dialed)
	}
	r.answer("mixed.test", "127.0.0.1")
	r.expect("mixed.test:443", "403", "")
	r.answer("mixed.test", "")
	r.expect("mixed.test:443", "403", "")
	r.answer("mixed.test", noResolver)
	r.expect("mixed.test:443", "502", "")
	r.expect(deadAddress+":443", "502", deadAddress+":443")
}

func TestRequestsPassUnchangedAndRedirectsAreChecked(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/away" {
			http.Redirect(w, request, "http://other.test/", http.StatusFound)
		} else {
			echoRequest(w, request)
		}
	}, "a.test")
	client := &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.proxy, User: url.User("me")})}}
	defer client.CloseIdleConnections()
	for address, want := range map[string]string{
		"http://a.test/x%2Fy//z?a;b=%zz": "POST a.test /x%2Fy//z?a;b=%zz data []",
		"http://a.test/away":             "sandq: other.test:80 matches no rule",
	} {
		response, err := client.Post(address, "", strings.NewReader("data"))
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if !strings.HasPrefix(string(body), want) {
			t.Errorf("%s gave %q; want %q", address, body, want)
		}
	}
	for request, want := range map[string]string{
		"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n": "400", "GET ftp://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n": "400", "\x16\x03\x01\r\n\r\n": "400",
		"GET http://a.test/ HTTP/1.1\r\nHost: a\r\nX: " + strings.Repeat("x", 80<<10) + "\r\n\r\n": "431",
	} {
		if status := r.status(request); !strings.HasPrefix(status, want) {
			t.Errorf("%.40q got %q; want %s", request, status, want)
		}
	}
}

func TestTunnelCarriesEarlyBytesAndAHalfClose(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, in, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		count, _ := io.Copy(io.Discard, in)
		fmt.Fprint(conn, "got ", count)
	}, "a.test")
	conn, in := r.send(connect("a.test:80") + "GET / HTTP/1.1\r\nHost: a\r\n\r\n" + strings.Repeat("x", 100_000))
	must(t, conn.CloseWrite())
	if all, err := io.ReadAll(in); err != nil || !strings.HasSuffix(string(all), "\r\n\r\ngot 100000") {
		t.Errorf("got %q, %v", all, err)
	}
}

func TestConnectionsAreBoundedAndEndWithTheCell(t *testing.T) {
	arrived, left := make(chan string, 2*egress.MaxCellConnections), make(chan struct{}, 2*egress.MaxCellConnections)
	r := newRig(t, func(_ http.ResponseWriter, request *http.Request) {
		arrived <- request.URL.Path
		<-request.Context().Done()
		left <- struct{}{}
	}, "a.test")
	var first net.Conn
	for i := range egress.MaxCellConnections {
		request := "GET http://a.test/ HTTP/1.1\r\nHost: a\r\n\r\n"
		if i%2 == 1 {
			request = connect("a.test:80") + request
		}
		if conn, _ := r.send(request); i == 0 {
			first = conn
		}
		<-arrived
	}
	r.send("GET http://a.test/next HTTP/1.1\r\nHost: a\r\n\r\n")
	_, last := r.send("GET http://a.test/never HTTP/1.1\r\nHost: a\r\n\r\n")
	must(t, first.Close())
	if path := <-arrived; path != "/next" {
		t.Errorf("%s got the slot", path)
	}
	r.stop()
	for range egress.MaxCellConnections + 1 {
		<-left
	}
	if answer, _ := io.ReadAll(last); len(answer) > 0 || len(arrived) > 0 {
		t.Errorf("a connection above the limit was served: %q", answer)
	}
}

func TestBadRulesAreRefusedWithTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"https://pypi.org": "is a URL", "pypi.org/simple": "not a host name", "": "not a host name", "a*.org": "not a host name", "*.*.org": "not a host name",
		"a.org, b.org": "not a host name", "1.2.3": "not a host name", "a.org:": "has a port", "a.org:0": "has a port", "a.org:80-90": "has a port",
		"10.0.0.1/8": "plain form", "localhost:80": "give 127.0.0.1", "fe80::1%lo": "not a host name",
	} {
		if _, err := egress.Parse([]string{"ok.org", text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", text, err, want)
		}
	}
	if _, err := egress.Parse(slices.Repeat([]string{"a.org"}, egress.MaxRules+1)); err == nil {
		t.Error("a list above the limit was taken")
	}
}

func TestLoopbackGoesToTheProxyOnlyIfItIsListed(t *testing.T) {
	for rule, want := range map[string]string{"*": "localhost,sandbox,127.0.0.1,::1", "127.0.0.1:8080": "localhost,sandbox,::1"} {
		rules, err := egress.Parse([]string{rule})
		must(t, err)
		if env := rules.Env(); env["no_proxy"] != want || env["NO_PROXY"] != want {
			t.Errorf("with %s the variables are %v", rule, env)
		}
	}
}
