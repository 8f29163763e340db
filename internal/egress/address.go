package egress

import (
	"net"
	"net/netip"
)

// specialRange is a range that no name and no wildcard may lead to.
type specialRange struct {
	netip.Prefix
	// kind completes "an address that is".
	kind string
}

func newRange(prefix, kind string) specialRange {
	return specialRange{netip.MustParsePrefix(prefix), kind}
}

// specialRanges has each range before any that holds it. Of IPv6, only 2000::/3 is public.
var specialRanges = []specialRange{
	newRange("0.0.0.0/8", "reserved"),
	newRange("10.0.0.0/8", "private"),
	newRange("100.64.0.0/10", "private"),
	newRange("127.0.0.0/8", "loopback"),
	newRange("168.63.129.16/32", "a cloud's own"),
	newRange("169.254.0.0/16", "link-local"),
	newRange("172.16.0.0/12", "private"),
	newRange("192.0.0.0/24", "reserved"),
	newRange("192.0.2.0/24", "reserved"),
	newRange("192.88.99.0/24", "reserved"),
	newRange("192.168.0.0/16", "private"),
	newRange("198.18.0.0/15", "reserved"),
	newRange("198.51.100.0/24", "reserved"),
	newRange("203.0.113.0/24", "reserved"),
	newRange("224.0.0.0/4", "multicast"),
	newRange("240.0.0.0/4", "reserved"),

	newRange("::1/128", "loopback"),
	newRange("fc00::/7", "private"),
	newRange("fe80::/10", "link-local"),
	newRange("ff00::/8", "multicast"),
	newRange("2001::/23", "reserved"), // with Teredo
	newRange("2001:db8::/32", "reserved"),
	newRange("2002::/16", "reserved"), // 6to4
	newRange("3fff::/20", "reserved"),
	newRange("::/3", "reserved"),
	newRange("4000::/2", "reserved"),
	newRange("8000::/1", "reserved"),
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// unwrapIPv4 returns the IPv4 address that a mapped or NAT64 one stands for.
func unwrapIPv4(address netip.Addr) netip.Addr {
	address = address.WithZone("")
	if nat64.Contains(address) {
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address.Unmap()
}

// classify returns the zero value for a public address that is not one of own.
func classify(address netip.Addr, own []netip.Addr) specialRange {
	for _, s := range specialRanges {
		if s.Contains(address) {
			return s
		}
	}
	for _, a := range own {
		if a == address {
			return specialRange{netip.PrefixFrom(a, a.BitLen()), "the worker's own"}
		}
	}
	return specialRange{}
}

// ownAddresses returns those of this machine's interfaces, which may well be public.
func ownAddresses() (own []netip.Addr, err error) {
	all, err := net.InterfaceAddrs()
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}
