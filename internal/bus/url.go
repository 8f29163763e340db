package bus

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/internal/tlsfiles"
)

// cutTLS takes the TLS files out of a list of URLs. Those of the first URL that
// names any serve for all, and make TLS a must.
func cutTLS(natsURL string) (rest string, secure nats.Option, err error) {
	servers := strings.Split(natsURL, ",")
	var first *tls.Config
	for i, server := range servers {
		var config *tls.Config
		if servers[i], config, err = tlsfiles.CutURL(server); err != nil {
			return "", nil, fmt.Errorf("read the NATS URL: %w", err)
		}
		if strings.Contains(servers[i], "?") { // a misspelled name must not go unnoticed
			return "", nil, errors.New("read the NATS URL: after ? it takes only ca_file, cert_file and key_file")
		}
		first = cmp.Or(first, config)
	}
	if first != nil {
		secure = nats.Secure(first)
	}
	return strings.Join(servers, ","), secure, nil
}

// PublicURL returns a list of NATS URLs without their credentials and files.
func PublicURL(natsURL string) string {
	servers := strings.Split(natsURL, ",")
	for i, server := range servers {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			scheme, _, hasScheme := strings.Cut(server[:at], "://")
			servers[i] = server[at+1:]
			if hasScheme {
				servers[i] = scheme + "://" + servers[i]
			}
		}
		servers[i], _, _ = strings.Cut(servers[i], "?")
	}
	return strings.Join(servers, ",")
}
