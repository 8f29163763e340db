// Package egress is a cell's only way out: an HTTP proxy that a worker serves on
// the cell's loopback, and the allow-list that it enforces.
package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// Port is where a cell finds its proxy. It is below the range of ephemeral ports.
	Port = 31280
	// MaxRules bounds an allow-list.
	MaxRules = 1000

	wildcard     = "*"
	maxNameBytes = 253
)

var hostName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)

// rule allows some ports of a name, of the names below one, or of a range of addresses.
type rule struct {
	// name is a host's, "*", or "*." and a domain. It is empty if addresses is valid.
	name      string
	addresses netip.Prefix
	// ports is nil for all.
	ports []uint16
}

// Rules is an allow-list. Its zero value allows nothing.
type Rules struct {
	rules []rule
	texts []string
}

// Parse reads an allow-list. Its error names the entry and what to write instead.
func Parse(texts []string) (Rules, error) {
	if len(texts) > MaxRules {
		return Rules{}, fmt.Errorf("has %d entries, above the limit of %d", len(texts), MaxRules)
	}
	parsed := Rules{texts: texts}
	for _, text := range texts {
		r, err := parseRule(text)
		if err != nil {
			return Rules{}, fmt.Errorf("has %.300q, which %w", text, err)
		}
		parsed.rules = append(parsed.rules, r)
	}
	return parsed, nil
}

func parseRule(text string) (rule, error) {
	if strings.Contains(text, "://") {
		return rule{}, errors.New("is a URL; give only its host and port")
	}
	r, host := rule{ports: []uint16{80, 443}}, text
	if h, port, err := net.SplitHostPort(text); err == nil {
		host, r.ports = h, nil
		if number, valid := parsePort(port); valid {
			r.ports = []uint16{number}
		} else if port != wildcard {
			return r, errors.New("has a port that is neither 1 to 65535 nor *")
		}
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	}
	var err error
	if address, notOne := netip.ParseAddr(host); notOne == nil && address.Zone() == "" {
		r.addresses = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
		return r, nil
	}
	if r.addresses, err = netip.ParsePrefix(host); err == nil {
		if r.addresses != r.addresses.Masked() || r.addresses.Addr().Is4In6() {
			return r, errors.New("is not a range in its plain form, such as 10.1.0.0/16")
		}
		return r, nil
	}
	r.name = canonical(host)
	switch {
	case r.name == "localhost":
		return r, errors.New("is the sandbox itself; for the worker's loopback, give 127.0.0.1")
	case r.name != wildcard && !validName(strings.TrimPrefix(r.name, "*.")):
		return r, errors.New("is not a host name in ASCII, a * in place of its first label, an address or a range")
	}
	return r, nil
}

func parsePort(text string) (uint16, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), err == nil && port != 0
}

func canonical(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// validName refuses a last label that starts with a digit: some resolvers read
// such a name, as 0x7f.1 or 2130706433, as an address.
func validName(name string) bool {
	return len(name) <= maxNameBytes && hostName.MatchString(name) && name[strings.LastIndexByte(name, '.')+1] > '9'
}

func (rs Rules) has(port uint16, matches func(rule) bool) bool {
	return slices.ContainsFunc(rs.rules, func(r rule) bool { return (r.ports == nil || slices.Contains(r.ports, port)) && matches(r) })
}

func (rs Rules) allowsName(name string, port uint16) bool {
	return rs.has(port, func(r rule) bool {
		domain, below := strings.CutPrefix(r.name, wildcard)
		return r.name == name || below && strings.HasSuffix(name, domain)
	})
}

func (rs Rules) allowsAddress(address netip.Addr, port uint16) bool {
	return rs.has(port, func(r rule) bool { return r.name == wildcard || r.addresses.Contains(address) })
}

// lists reports whether a rule means an address of a special range. A rule that is
// wider than the range does not, so 0.0.0.0/0 opens nothing private.
func (rs Rules) lists(address netip.Addr, port uint16, special netip.Prefix) bool {
	return rs.has(port, func(r rule) bool { return r.addresses.Contains(address) && r.addresses.Bits() >= special.Bits() })
}

// Env returns the variables that send programs through the proxy.
func (rs Rules) Env() map[string]string {
	direct := []string{"localhost", "sandbox"}
	for _, own := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		// An operator who lists one of these means the worker's.
		if !slices.ContainsFunc(rs.rules, func(r rule) bool { return r.addresses == netip.PrefixFrom(own, own.BitLen()) }) {
			direct = append(direct, own.String())
		}
	}
	proxy := "http://127.0.0.1:" + strconv.Itoa(Port)
	// Debian's pip would else refuse to change a system that is about to be thrown away.
	env := map[string]string{"PIP_BREAK_SYSTEM_PACKAGES": "1"}
	for name, value := range map[string]string{"http_proxy": proxy, "https_proxy": proxy, "no_proxy": strings.Join(direct, ",")} {
		env[name], env[strings.ToUpper(name)] = value, value
	}
	return env
}
