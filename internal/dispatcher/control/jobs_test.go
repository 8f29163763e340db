package control

import (
	"testing"
	"time"

	"github.com/sandq/sandq/api"
)

func TestUnclearSubmitWithoutAnIDNamesItInsteadOfInvitingARetry(t *testing.T) {
	const id = "generated"
	if e := withGeneratedID(id, api.NewError(api.CodeUnavailable, "").RetryAfter(time.Second)); e.Retryable || e.Details != (api.Details{ID: id}) {
		t.Errorf("got %+v", e)
	}
	if e := withGeneratedID(id, api.NewError(api.CodeStorageFull, "")); !e.Retryable {
		t.Errorf("a clear refusal became %+v", e)
	}
}
