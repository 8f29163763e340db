package strictjson

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
)

// missingAnswerError is a value that stands for missing data where a job's answers belong.
// Elsewhere null is the same as leaving a field out. Here that would pass any output.
type missingAnswerError struct {
	// member is the field at fault within the value that was read, if it is not that value itself.
	member  string
	written string
	remedy  string
}

func (e *missingAnswerError) Error() string { return "an answer is missing" }

func (e *missingAnswerError) refusal(field string) *api.Error {
	if e.member != "" {
		field = strings.TrimPrefix(field+"."+e.member, ".")
	}
	return api.Invalid(field, "is %s, so any output would pass", e.written).Suggest("%s", e.remedy)
}

// readCase refuses a case that names an answer and has none. One of the two fields
// may be null beside the other, as it is in a table with a column for each.
func readCase(dec *jsontext.Decoder, into *api.Case) error {
	if dec.PeekKind() == 'n' {
		if _, err := dec.ReadToken(); err != nil {
			return err
		}
		return &missingAnswerError{written: "null", remedy: "Give the case as an object, or remove it."}
	}
	var read struct {
		api.Case
		Expected     optionalText `json:"expected"`
		ExpectedBlob optionalText `json:"expected_blob"`
		ReturnsBlob  optionalText `json:"returns_blob"`
	}
	if err := json.UnmarshalDecode(dec, &read); err != nil {
		return err
	}
	*into = read.Case
	into.Expected = read.Expected.text
	if read.ExpectedBlob.text != nil {
		into.ExpectedBlob = *read.ExpectedBlob.text
	}
	if read.ReturnsBlob.text != nil {
		into.ReturnsBlob = *read.ReturnsBlob.text
	}
	// A table that has rows of both kinds has null in the columns of the other kind.
	if string(into.Args) == "null" && (into.ArgsBlob != "" || into.Expected != nil || into.ExpectedBlob != "") {
		into.Args = nil
	}
	if string(into.Returns) == "null" && (into.ReturnsBlob != "" || into.Expected != nil || into.ExpectedBlob != "") {
		into.Returns = nil
	}
	const remedy = "Give the answer, or leave the field out to pass on exit code 0 alone."
	switch {
	case into.Expected != nil || into.ExpectedBlob != "" || into.Returns != nil || into.ReturnsBlob != "":
		return nil
	case read.Expected.present:
		return &missingAnswerError{"expected", "null", remedy}
	case read.ExpectedBlob.text != nil:
		return &missingAnswerError{"expected_blob", "empty", remedy}
	case read.ExpectedBlob.present:
		return &missingAnswerError{"expected_blob", "null", remedy}
	case read.ReturnsBlob.present:
		return &missingAnswerError{"returns_blob", "null or empty", remedy}
	}
	return nil
}

// optionalText tells a null from a field that is absent.
type optionalText struct {
	present bool
	text    *string
}

func (o *optionalText) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	o.present = true
	return json.UnmarshalDecode(dec, &o.text)
}
