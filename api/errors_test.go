package api_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
)

func TestCatalogueExplainsEveryCodeOnce(t *testing.T) {
	var source []byte
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, text...)
	}
	declared := map[api.Code]bool{}
	for _, match := range regexp.MustCompile(`Code = "([a-z_]+)"`).FindAllSubmatch(source, -1) {
		declared[api.Code(match[1])] = true
	}
	for _, entry := range api.Catalogue() {
		if !declared[entry.Code] || !strings.HasSuffix(entry.Meaning, ".") || !strings.HasSuffix(entry.Suggestion, ".") {
			t.Errorf("repeated, not in snake case, or not explained: %+v", entry)
		}
		delete(declared, entry.Code)
	}
	if len(declared) > 0 {
		t.Errorf("not in the catalogue: %v", declared)
	}
}

func TestJobThatMayHaveRunIsNeverRetryable(t *testing.T) {
	for _, code := range []api.Code{api.CodeWorkerLost, api.CodeSandboxLost} {
		if api.NewError(code, "gone").Retryable {
			t.Errorf("%s is retryable", code)
		}
	}
}

func TestErrorHasTheContractsShape(t *testing.T) {
	full := api.NewError(api.CodeStorageFull, "at %d%%", 90).At("f").Limit(5).RetryAfter(1500 * time.Millisecond).Suggest("Wait.")
	got, err := json.Marshal(api.ErrorBody{Error: full})
	const want = `{"error":{"code":"storage_full","message":"at 90%","suggestion":"Wait.","docs":"docs/errors.md#storage_full",` +
		`"retryable":true,"details":{"field":"f","limit":5,"retry_after_s":1.5}}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s and %v", got, err)
	}
	for code, status := range map[api.Code]int{
		api.CodeStorageFull: http.StatusServiceUnavailable, api.CodeIDConflict: http.StatusConflict, api.CodeWorkerLost: http.StatusInternalServerError,
	} {
		if got := api.NewError(code, "").HTTPStatus(); got != status {
			t.Errorf("%s has the status %d", code, got)
		}
	}
}

func TestCallersTextIsShortenedAndStaysUTF8(t *testing.T) {
	if got, want := api.Quote("x"+strings.Repeat("é", 500)), `"x`+strings.Repeat("é", 59)+`"...`; got != want {
		t.Errorf("got %s", got)
	}
	if message := api.Invalid("f", "is %s", "\xff").Message; !utf8.ValidString(message) {
		t.Errorf("got %q", message)
	}
}
