package strictjson_test

import (
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/strictjson"
)

func TestManySmallValuesAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	var job api.JobRequest
	if err := strictjson.Decode([]byte(`{"cases":`+list("{}", 100_001)+"}"), &job); err == nil || err.Details.Field != "cases" || job.Cases != nil {
		t.Errorf("got %v and %d cases", err, len(job.Cases))
	}
	var batch api.BatchRows
	row := `{"job":{"cases":` + list("{}", 1000) + "}}"
	if err := strictjson.Decode([]byte(`{"rows":`+list(row, 600)+"}"), &batch); err == nil || err.Code != api.CodeRequestTooLarge || batch.Rows != nil {
		t.Errorf("got %v and %d rows", err, len(batch.Rows))
	}
	if err := strictjson.Decode([]byte(`{"rows":`+list(row, 100)+"}"), &batch); err != nil || len(batch.Rows) != 100 {
		t.Errorf("got %v and %d rows", err, len(batch.Rows))
	}
}
