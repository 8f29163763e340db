package template_test

import (
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/template"
)

func TestSetupAndJobsEachGetOnlyTheirOwnNetwork(t *testing.T) {
	templates := mustLoad(t, `templates:
  default: {image: {packages: [python3]}, python_packages: [numpy], env: {A: a}, setup_env: {B: b}}
  online: {image: {packages: [make]}, network: {allow: [pypi.org]}, env: {no_proxy: mine}, setup: [make], setup_network: none}
  closed: {network: none}
  empty: {network: {allow: []}}`)
	plain, prepared, online := template.Default(), templates["default"], templates["online"]
	for _, name := range []string{"closed", "empty"} {
		equal(t, []any{templates[name].Network, len(templates[name].Env), templates[name].Source}, []any{[]string(nil), 0, plain.Source})
	}
	equal(t, templates[template.Polyglot].Source.Setup, nil)

	setup := prepared.SetupTemplate()
	equal(t, []any{prepared.Network, prepared.Env}, []any{[]string(nil), map[string]string{"A": "a"}})
	equal(t, []any{setup.Network, setup.Env["A"] + setup.Env["B"], setup.Env["https_proxy"]}, []any{[]string{"*"}, "ab", "http://127.0.0.1:31280"})
	equal(t, prepared.Source.Packages, []string{"python3", "ca-certificates", "python3-pip"})

	setup = online.SetupTemplate()
	equal(t, []any{online.Network, online.Env["no_proxy"], online.Env["HTTP_PROXY"]}, []any{[]string{"pypi.org"}, "mine", "http://127.0.0.1:31280"})
	equal(t, []any{setup.Network, setup.Env}, []any{[]string(nil), map[string]string{"no_proxy": "mine"}})
	equal(t, online.Source.Packages, []string{"make", "ca-certificates"})
}

func TestBadNetworkOrSetupIsRefusedWithItsLine(t *testing.T) {
	for line, want := range map[string]string{
		"network: pypi.org":                      "must be none, or {allow:",
		"network: true":                          "must be none, or {allow:",
		"network: [pypi.org]":                    "must be none, or {allow:",
		"network: {alow: [pypi.org]}":            "network.alow is not a setting",
		"network: {allow: pypi.org}":             "network.allow must be a list",
		"network: {allow: ['https://pypi.org']}": `network.allow has "https://pypi.org", which is a URL`,
		"setup_network: {allow: ['a.org:0']}":    "setup_network.allow has",
		"setup: make":                            "setup must be a list",
		"setup: ['']":                            "not a command",
		"python_packages: [-r req.txt]":          "not a requirement",
		"setup_limits: {cpus: -1}":               "setup_limits.cpus",
		"setup_env: {'A=': b}":                   "setup_env",
		"image: sandq.local/app@sha256:" + strings.Repeat("0", 64): "not by a digest",
	} {
		if _, _, err := load(t, "templates:\n  a:\n    "+line+"\n"); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "line 3") {
			t.Errorf("%s gave %v; want %q on line 3", line, err, want)
		}
	}
}
