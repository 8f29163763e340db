// Package strictjson reads callers' JSON. It refuses what other parsers would
// drop or guess at, and names the field at fault.
package strictjson

import (
	"bytes"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/textfile"
)

var (
	errZero = errors.New("zero")
	errNull = errors.New("null")
)

var options = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(readNumber[float64]),
	json.UnmarshalFromFunc(readNumber[int64]),
	json.UnmarshalFromFunc(refuseNullItem),
	json.UnmarshalFromFunc(readCase),
)))

// Decode reads one JSON object into the struct that v points to.
func Decode(data []byte, v any) *api.Error {
	data, err := textfile.Decode(data)
	if err != nil {
		return api.NewError(api.CodeMalformedJSON, "%v", err)
	}
	if trimmed := bytes.TrimSpace(data); len(trimmed) == 0 {
		return api.NewError(api.CodeMalformedJSON, "there is no JSON at all")
	} else if trimmed[0] != '{' {
		return api.NewError(api.CodeMalformedJSON, "a JSON object starts with {, but this starts with %s", api.Quote(string(trimmed[:min(len(trimmed), 20)])))
	}
	if refusal := checkSize(data, reflect.TypeOf(v)); refusal != nil {
		return refusal
	}
	if err := json.Unmarshal(data, v, options); err != nil {
		return explain(err, data, reflect.TypeOf(v))
	}
	return nil
}

// readNumber takes 256.0 for 256, as languages with one kind of number write it.
// It refuses a limit of 0, which could mean either "none" or "the default".
func readNumber[T float64 | int64](dec *jsontext.Decoder, into *T) error {
	if dec.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	literal, err := dec.ReadValue()
	if err != nil {
		return err
	}
	number, err := strconv.ParseFloat(string(literal), 64)
	if _, whole := any(*into).(int64); err != nil || whole && (number != math.Trunc(number) || math.Abs(number) > 1<<53) {
		return strconv.ErrRange
	}
	if at := dec.StackPointer(); number == 0 && (strings.HasSuffix(at.Parent().LastToken(), "limits") || at.LastToken() == "start_within_s") {
		return errZero
	}
	*into = T(number)
	return nil
}

// refuseNullItem keeps a null in argv, env or labels from becoming "".
func refuseNullItem(dec *jsontext.Decoder, _ *string) error {
	if dec.PeekKind() != 'n' {
		return errors.ErrUnsupported
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	// A file may have one of these names too.
	holder := dec.StackPointer().Parent()
	if slices.Contains([]string{"argv", "env", "labels", "outputs", "build_flags", "paths", "must_pass"}, holder.LastToken()) && holder.Parent().LastToken() != "files" {
		return errNull
	}
	return nil
}

func explain(err error, data []byte, root reflect.Type) *api.Error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		field, _ := locate(root, syntax.JSONPointer)
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return api.NewError(api.CodeMalformedJSON, "%s is given twice", field).At(field).Suggest("Keep one of the two.")
		}
		if strings.Count(string(syntax.JSONPointer), "/") >= maxDepth {
			return api.NewError(api.CodeMalformedJSON, "the JSON's depth is above the limit of %d", maxDepth).At(field).Limit(maxDepth)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return api.NewError(api.CodeMalformedJSON, "the JSON breaks off after %d bytes", syntax.ByteOffset).At(field)
		}
		if bytes.HasPrefix(data[min(syntax.ByteOffset, int64(len(data))):], []byte("NaN")) && field != "" {
			return api.NewError(api.CodeMalformedJSON, "%s is NaN, which is not JSON: Python writes it for a value that is missing", field).At(field).
				Suggest("Give the value, or leave the field out.")
		}
		return api.NewError(api.CodeMalformedJSON, "the JSON is broken after %d bytes: %v", syntax.ByteOffset, syntax.Err).At(field)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return api.NewError(api.CodeMalformedJSON, "%v", err)
	}
	field, want := locate(root, semantic.JSONPointer)
	if missing, ok := errors.AsType[*missingAnswerError](err); ok {
		return missing.refusal(field)
	}
	switch {
	case errors.Is(err, json.ErrUnknownName):
		_, holder := locate(root, semantic.JSONPointer.Parent())
		return api.NewError(api.CodeUnknownField, "there is no field %s", api.Quote(field)).At(field).
			Suggest("Remove it or correct its spelling. The fields here are %s.", strings.Join(fieldNames(holder), ", "))
	case errors.Is(err, errZero):
		return api.Invalid(field, "is 0").Suggest("Give a value above 0, or leave it out.")
	}
	return api.Invalid(field, "must be %s", describe(want)).Suggest("Send it as %s.", describe(want))
}
