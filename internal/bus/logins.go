package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

const (
	calloutSubject = "$SYS.REQ.USER.AUTH"
	// GlobalAccount is the account of a NATS server that names none.
	GlobalAccount = "$G"
	// calloutsAtOnce and calloutsWaiting bound the work that unknown clients can cause.
	// Past them, NATS refuses the client after its own timeout.
	calloutsAtOnce, calloutsWaiting = 64, 4096
)

// Issuer signs the grants that let tenants subscribe. NATS has its public key.
type Issuer struct {
	PublicKey, Seed string
	keys            nkeys.KeyPair
}

// NewIssuer makes an issuer from 32 secret bytes.
func NewIssuer(secret [32]byte) *Issuer {
	seed, _ := nkeys.EncodeSeed(nkeys.PrefixByteAccount, secret[:]) // neither fails for that length
	issuer, _ := ParseIssuer(string(seed))
	return issuer
}

// ParseIssuer reads an issuer's Seed.
func ParseIssuer(seed string) (*Issuer, error) {
	issuer := &Issuer{Seed: seed}
	var err error
	if issuer.keys, err = nkeys.FromSeed([]byte(seed)); err == nil {
		issuer.PublicKey, err = issuer.keys.PublicKey()
	}
	if err != nil || !nkeys.IsValidPublicAccountKey(issuer.PublicKey) {
		return nil, errors.New(`the NATS issuer's seed is not that of an account key, which starts with SA: make one with "sandq token nats-key"`)
	}
	return issuer, nil
}

// Grant lets a connection subscribe to one tenant's subjects, and publish nothing.
type Grant struct {
	Tenant string
	// Name is what NATS shows as the user.
	Name string
	// Until is when NATS closes the connection.
	Until time.Time
}

// Callout answers a NATS server that asks whether a client may connect.
type Callout struct {
	Issuer *Issuer
	// Account is the one that the daemons are in.
	Account string
	// Grant decides on the token that a client gave. Its error goes to the server's log.
	Grant func(ctx context.Context, token string) (Grant, error)
}

// ServeCallout takes a share of the server's questions, until stop is called.
func (c *Conn) ServeCallout(callout Callout) (stop func(), err error) {
	questions := make(chan *nats.Msg, calloutsWaiting)
	subscription, err := c.main.ChanQueueSubscribe(calloutSubject, "sandq", questions)
	if err != nil {
		return nil, classify(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var answering sync.WaitGroup
	for range calloutsAtOnce {
		answering.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case question := <-questions:
					if answer, err := callout.answer(ctx, string(question.Data)); err != nil {
						c.log.Warn("cannot answer NATS about a client", "error", err)
					} else {
						_ = question.Respond([]byte(answer)) // without it, the client is refused
					}
				}
			}
		})
	}
	return func() {
		_ = subscription.Unsubscribe() // fails only if the connection is closed
		cancel()
		answering.Wait()
	}, nil
}

func (c Callout) answer(ctx context.Context, question string) (string, error) {
	request, err := jwt.DecodeAuthorizationRequestClaims(question)
	if err != nil || request.UserNkey == "" {
		return "", errors.New("the question is not a plain auth callout: leave xkey out of auth_callout")
	}
	if request.Subject != c.Issuer.PublicKey {
		return "", fmt.Errorf("the server trusts the issuer %s: set auth_callout's issuer to %s", request.Subject, c.Issuer.PublicKey)
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	token := request.ConnectOptions.Token
	if token == "" {
		token = request.ConnectOptions.Password
	}
	if grant, err := c.Grant(ctx, token); err != nil {
		response.Error = err.Error()
	} else if response.Jwt, err = c.user(request.UserNkey, grant).Encode(c.Issuer.keys); err != nil {
		return "", err
	}
	return response.Encode(c.Issuer.keys)
}

func (c Callout) user(key string, grant Grant) *jwt.UserClaims {
	user := jwt.NewUserClaims(key)
	user.Name, user.Audience, user.Expires = grant.Name, c.Account, grant.Until.Unix()
	user.Sub.Allow.Add(TenantSubjects(grant.Tenant))
	user.Pub.Deny.Add(">")
	user.AllowedConnectionTypes.Add(jwt.ConnectionTypeStandard, jwt.ConnectionTypeWebsocket) // no leaf node, and no MQTT
	return user
}

// TenantSubjects matches all the subjects of a tenant, and no other.
func TenantSubjects(tenant string) string { return "sandq." + tenant + ".>" }
