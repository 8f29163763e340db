package judge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// firstJSONDifference compares two texts that each have one JSON value or more. It goes token by
// token, so a large value takes little more memory than its text.
func (c comparison) firstJSONDifference(output, expected []byte) (string, error) {
	want, err := sortedJSON(expected)
	if err != nil {
		return "", fmt.Errorf("the case's answer is not JSON: %w", err)
	}
	got, err := sortedJSON(output)
	if err != nil {
		return fmt.Sprintf("the output is not JSON: %v", err), nil //nolint:nilerr // that is the program's fault
	}
	for {
		kind, tokens := want.StackIndex(want.StackDepth())
		isKey := kind == '{' && tokens%2 == 0
		// Both texts are valid, so an error is their end. It comes with a token of no kind.
		wanted, end := want.ReadToken()
		token, _ := got.ReadToken()
		if !c.sameToken(token, wanted, isKey) {
			where := ""
			if pointer := want.StackPointer(); pointer != "" {
				where = fmt.Sprintf("at %.200s: ", pointer)
			}
			return fmt.Sprintf("%sexpected %s, got %s", where, describeToken(wanted), describeToken(token)), nil
		}
		if end != nil {
			return "", nil //nolint:nilerr // see above
		}
	}
}

// sortedJSON returns a decoder of the text's values, in which the keys of each object are sorted.
func sortedJSON(text []byte) (*jsontext.Decoder, error) {
	var sorted bytes.Buffer
	in := jsontext.NewDecoder(bytes.NewBuffer(text))
	out := jsontext.NewEncoder(&sorted, jsontext.ReorderRawObjects(true))
	for {
		value, err := in.ReadValue()
		switch {
		case err == nil:
			err = out.WriteValue(value)
		case errors.Is(err, io.EOF) && sorted.Len() > 0:
			return jsontext.NewDecoder(&sorted), nil
		case errors.Is(err, io.EOF):
			err = errors.New("it is empty")
		}
		if err != nil {
			return nil, errors.New(strings.TrimPrefix(err.Error(), "jsontext: "))
		}
	}
}

func (c comparison) sameToken(got, want jsontext.Token, isKey bool) bool {
	switch {
	case got.Kind() != want.Kind():
		return false
	case got.Kind() == '"':
		return got.String() == want.String() || !isKey && c.sameText([]byte(got.String()), []byte(want.String()))
	case got.Kind() == '0':
		return sameNumber([]byte(got.String()), []byte(want.String()), c.tolerance)
	}
	return true
}

// sameNumber also takes two spellings of one float64, such as 0.1 and 0.10000000000000001, where a real number is expected.
func sameNumber(got, want []byte, tolerance float64) bool {
	if near(got, want, tolerance) {
		return true
	}
	g, gotNumber := parseFloat(got)
	w, wantNumber := parseFloat(want)
	return bytes.ContainsAny(want, ".eE") && gotNumber && wantNumber && g == w
}

func describeToken(token jsontext.Token) string {
	switch token.Kind() {
	case 0:
		return "the end of the output"
	case '"':
		return show([]byte(token.String()), 0)
	case '[':
		return "a list"
	case ']':
		return "the end of the list"
	case '{':
		return "an object"
	case '}':
		return "the end of the object"
	}
	return fmt.Sprintf("%.*s", maxShownBytes, token.String())
}
