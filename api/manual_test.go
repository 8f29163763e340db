package api_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

var update = flag.Bool("update", false, "write docs/errors.md")

const regenerate = "go test ./api -run TestErrorsPage -update"

func errorsPage() string {
	var page strings.Builder
	fmt.Fprintf(&page, "<!-- Generated from api.Catalogue by: %s -->\n", regenerate)
	page.WriteString(`
# Errors

Every error has one of these codes, which never change. [api.md](api.md#errors) describes the object that carries it. An error's own
suggestion may be more exact than the remedy here. A code without an HTTP status appears only inside a job.

| Code | HTTP | Retryable | Cause | Remedy |
|---|---|---|---|---|
`)
	entries := api.Catalogue()
	slices.SortFunc(entries, func(a, b api.CatalogueEntry) int { return strings.Compare(string(a.Code), string(b.Code)) })
	cell := strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;").Replace
	for _, entry := range entries {
		status, retryable := "", "no"
		if entry.HTTPStatus != 0 {
			status = fmt.Sprint(entry.HTTPStatus)
		}
		if entry.Retryable {
			retryable = "yes"
		}
		fmt.Fprintf(&page, "| <a id=\"%[1]s\"></a>`%[1]s` | %s | %s | %s | %s |\n", entry.Code, status, retryable, cell(entry.Meaning), cell(entry.Suggestion))
	}
	return page.String()
}

func TestErrorsPageIsUpToDate(t *testing.T) {
	const path = "../docs/errors.md"
	want := errorsPage()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(path); string(got) != want {
		t.Errorf("docs/errors.md is stale. Run: %s", regenerate)
	}
}
