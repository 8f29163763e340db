// Package python_test keeps the Python package's exceptions in step with the error catalogue.
package python_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

var update = flag.Bool("update", false, "write "+errorsPath)

const (
	errorsPath = "src/sandq/errors.py"
	regenerate = "go test ./sdk/python -update"
)

// families must agree with family_of in _outcome.py, which serves codes newer than the package. A test in Python checks that.
var families = map[int]string{
	0:                                "JobError",
	http.StatusUnauthorized:          "AuthenticationError",
	http.StatusForbidden:             "ForbiddenError",
	http.StatusNotFound:              "NotFoundError",
	http.StatusConflict:              "ConflictError",
	http.StatusGone:                  "GoneError",
	http.StatusRequestEntityTooLarge: "LimitError",
	http.StatusFailedDependency:      "JobError",
	http.StatusTooManyRequests:       "RateError",
	http.StatusNotImplemented:        "RequestError",
}

// extraBases are what a code is besides its status's family.
var extraBases = map[api.Code]string{
	api.CodeFileNotFound:      "FileNotFoundError",
	api.CodePermissionDenied:  "PermissionError",
	api.CodeIsADirectory:      "IsADirectoryError",
	api.CodeNotADirectory:     "NotADirectoryError",
	api.CodeFileExists:        "FileExistsError",
	api.CodeNotARegularFile:   "OSError",
	api.CodeFileTooLarge:      "OSError",
	api.CodeFileUnreadable:    "OSError",
	api.CodeDirectoryNotEmpty: "OSError",
	api.CodeDiskFull:          "OSError",
	api.CodeUnsafePath:        "PermissionError",
}

func family(entry api.CatalogueEntry) string {
	switch name, ok := families[entry.HTTPStatus]; {
	case entry.Code == api.CodeLimitExceeded:
		return "LimitError"
	case ok:
		return name
	case entry.HTTPStatus >= 500:
		return "ServerError"
	}
	return "RequestError"
}

func className(code api.Code) (name string) {
	for word := range strings.SplitSeq(string(code), "_") {
		if word == "json" || word == "id" {
			word = strings.ToUpper(word)
		}
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	return name
}

func errorsModule() string {
	entries := api.Catalogue()
	slices.SortFunc(entries, func(a, b api.CatalogueEntry) int { return strings.Compare(string(a.Code), string(b.Code)) })
	bases := []string{"JobFailed", "OutputLost", "RequestError", "SandqError", "ServerError"}
	for _, name := range families {
		bases = append(bases, name)
	}
	slices.Sort(bases)

	var module strings.Builder
	fmt.Fprintf(&module, "# Generated from api.Catalogue by: %s\n# ruff: noqa: E501\n", regenerate)
	module.WriteString("\"\"\"One exception for each code of the error catalogue, and the families that they belong to.\"\"\"\n\n")
	for _, name := range slices.Compact(bases) {
		fmt.Fprintf(&module, "from ._outcome import %[1]s as %[1]s\n", name)
	}
	for _, entry := range entries {
		parents := family(entry)
		if extra, ok := extraBases[entry.Code]; ok {
			parents += ", " + extra
		}
		fmt.Fprintf(&module, "\n\nclass %s(%s, code=%q):\n    \"\"%q\"\"\n", className(entry.Code), parents, entry.Code, entry.Meaning)
	}
	return module.String()
}

func TestEveryCodeHasItsException(t *testing.T) {
	want := errorsModule()
	if *update {
		if err := os.WriteFile(errorsPath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := os.ReadFile(errorsPath); string(got) != want {
		t.Errorf("sdk/python/%s and the error catalogue differ. Run: %s", errorsPath, regenerate)
	}
}
