package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/bus"
)

func tokenCommand() *cobra.Command {
	return group("token", "Make, list and revoke the tokens of tenants", tokenCreateCommand(), tokenListCommand(), tokenRevokeCommand(), natsKeyCommand())
}

// arguments wants just n of them, and repeats none, since one may be a token.
func arguments(n int, want string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return usageError(cmd, "give %s", want)
		}
		return nil
	}
}

func tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create --tenant NAME", Short: "Make a token and print it, which is the only time that it is shown", Args: arguments(0, "the tenant with --tenant"),
		Example: "  sandq token create --tenant research --name ci --scope jobs --expires-in 90d",
	}
	var request api.TokenRequest
	flags := cmd.Flags()
	flags.StringVar(&request.Tenant, "tenant", "", "the `NAME` of its tenant, new or not")
	flags.StringVar(&request.Name, "name", "", "`TEXT` that says what it is for")
	flags.StringSliceVar(&request.Scopes, "scope", nil, "its `SCOPE`: read, jobs, sessions or admin, each of which includes those before it (default sessions)")
	flags.Var((*lifespan)(&request.ExpiresInS), "expires-in", "how long it works, such as 12h or 90d (default for ever)")
	asJSON := flags.Bool("json", false, "print the token with its details, as JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		if request.Tenant == "" {
			return usageError(cmd, "give the tenant with --tenant")
		}
		token, err := c.CreateToken(cmd.Context(), request)
		if err != nil {
			return err
		}
		if *asJSON {
			return out.json(token)
		}
		out.note("token %s of tenant %s has the scopes %s, and %s", token.ID, token.Tenant, strings.Join(token.Scopes, ", "), tokenEnd(&token.Token))
		_, err = fmt.Fprintln(out.stdout, token.Secret)
		return err
	})
	return cmd
}

// lifespan is seconds that are above 0, and may also be written in days.
type lifespan seconds

func (l *lifespan) Type() string   { return "time" }
func (l *lifespan) String() string { return (*seconds)(l).String() }

func (l *lifespan) Set(text string) error {
	count, inDays := strings.CutSuffix(text, "d")
	if inDays {
		count += "h"
	}
	if err := (*seconds)(l).Set(count); err != nil || *l <= 0 {
		return errors.New("give a time above 0, such as 12h or 90d")
	}
	if inDays {
		*l *= 24
	}
	return nil
}

func tokenEnd(token *api.Token) string {
	switch {
	case !token.RevokedAt.IsZero():
		return "revoked " + localTime(token.RevokedAt)
	case token.ExpiresAt.IsZero():
		return "never expires"
	case token.ExpiresAt.Before(time.Now()):
		return "expired " + localTime(token.ExpiresAt)
	}
	return "expires " + localTime(token.ExpiresAt)
}

func tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List tokens, oldest first", Args: arguments(0, "a tenant with --tenant")}
	tenant := cmd.Flags().String("tenant", "", "list only those of the tenant with this `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print each token as one line of JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		tokens, err := c.ListTokens(cmd.Context(), *tenant)
		if err != nil {
			return err
		}
		if *asJSON {
			return printEach(out, tokens)
		}
		rows := [][]string{{"ID", "TENANT", "SCOPES", "CREATED", "END", "NAME"}}
		for _, token := range tokens {
			rows = append(rows, []string{token.ID, token.Tenant, strings.Join(token.Scopes, ","), localTime(token.CreatedAt), tokenEnd(&token), token.Name})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func tokenRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke ID", Short: "Revoke a token and end its requests; its jobs and sessions go on", Args: arguments(1, "one token's id, or the token"),
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		token, err := c.RevokeToken(cmd.Context(), args[0])
		if err == nil {
			out.note("revoked token %s of tenant %s", token.ID, token.Tenant)
		}
		return err
	})
	return cmd
}

func natsKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "nats-key", Short: "Print a new key pair with which dispatchers let tenants subscribe to NATS", Args: arguments(0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var secret [32]byte
			_, _ = rand.Read(secret[:]) // it never fails
			issuer := bus.NewIssuer(secret)
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "SANDQ_NATS_ISSUER=%s\nSANDQ_NATS_ISSUER_SEED=%s\n", issuer.PublicKey, issuer.Seed)
			return err
		},
	}
}
