package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

const (
	// dialTimeout bounds a look-up with all its connections, and addressTimeout any but the last of those.
	dialTimeout    = 30 * time.Second
	addressTimeout = 5 * time.Second
	maxListedBytes = 600
)

// Outside is the network beyond the worker.
type Outside struct {
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// Own returns the worker's addresses.
	Own func() ([]netip.Addr, error)
}

// Host returns the network as this machine has it.
func Host() Outside {
	return Outside{
		Resolve: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		},
		Own: ownAddresses,
	}
}

// refusal is an answer of the proxy's own. Its text is one line, with no address
// that the job did not name, so that a job cannot map the worker's network.
type refusal struct {
	status int
	text   string
	// logText replaces text in the worker's log, which may say more than a job is told.
	logText string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status: status, text: "sandq: " + fmt.Sprintf(format, args...)}
}

// guard connects only to what its rules allow.
type guard struct {
	Rules
	Outside
}

// connect dials the very addresses that it has checked, so a name whose answer
// changes gains nothing.
func (g guard) connect(ctx context.Context, target string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addresses, err := g.permitted(ctx, target)
	if err != nil {
		return nil, err
	}
	for i, address := range addresses {
		timeout := addressTimeout
		if i == len(addresses)-1 {
			timeout = dialTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		var conn net.Conn
		conn, err = g.Dial(attempt, address)
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return nil, refuse(http.StatusGatewayTimeout, "%s is allowed, but did not answer in time", target)
	}
	return nil, refuse(http.StatusBadGateway, "%s is allowed, but did not take the connection", target)
}

// permitted looks up only a name that is allowed, since a query can carry data out.
func (g guard) permitted(ctx context.Context, target string) (permitted []netip.AddrPort, _ error) {
	host, portText, _ := net.SplitHostPort(target)
	port, validPort := parsePort(portText)
	literal, err := netip.ParseAddr(host)
	found, name := []netip.Addr{literal}, canonical(host)
	isName := err != nil
	switch {
	case !validPort || literal.Zone() != "" || isName && !validName(name):
		return nil, refuse(http.StatusBadRequest, "%+.300q is not a host and a port", target)
	case isName && !g.allowsName(name, port), !isName && !g.allowsAddress(unwrapIPv4(literal), port):
		return nil, refuse(http.StatusForbidden, "%s matches no rule of the template's allow-list (%s). Use a host and port that are listed, or have the operator add it",
			target, g.listed())
	case isName:
		found, err = g.Resolve(ctx, name)
		if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.Temporary() {
			return nil, refuse(http.StatusBadGateway, "%s is allowed, but the worker's resolver has failed. Try again", name)
		}
	}
	own, err := g.Own()
	if err != nil {
		return nil, refuse(http.StatusBadGateway, "the worker cannot list its own addresses, so it lets nothing out")
	}
	var kind string
	for _, address := range found {
		if s := classify(unwrapIPv4(address), own); s.IsValid() && !g.lists(unwrapIPv4(address), port, s.Prefix) {
			kind = s.kind
		} else if address.IsValid() {
			permitted = append(permitted, netip.AddrPortFrom(address.Unmap(), port))
		}
	}
	if permitted == nil && isName { // one answer, or a job could learn which internal names exist
		r := refuse(http.StatusForbidden, "%s has no public address: either the name is unknown, or it leads only to addresses that must be listed. "+
			"Check its spelling, or have the operator add its address to the template's allow-list", target)
		r.logText = target + " has no address"
		if kind != "" {
			r.logText = target + " leads to an address that is " + kind
		}
		return nil, r
	}
	if permitted == nil {
		return nil, refuse(http.StatusForbidden, "%s leads to an address that is %s, and the rule is that names and * reach only public ones. "+
			"The operator can add the address itself to the template's allow-list", target, kind)
	}
	return permitted, nil
}

func (rs Rules) listed() string {
	all := strings.Join(rs.texts, ", ")
	if len(all) > maxListedBytes {
		return all[:strings.LastIndex(all[:maxListedBytes], ", ")+1] + " ..."
	}
	return all
}
