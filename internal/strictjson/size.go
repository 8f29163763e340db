package strictjson

import (
	"bytes"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
)

// An empty object takes two bytes as text and hundreds once it is decoded, so
// these are checked first. Each is far above what a valid request has.
const (
	maxEntries = 100_000
	maxObjects = 500_000
	maxTokens  = 4_000_000
	// maxDepth is the decoder's own.
	maxDepth = 10_000
)

// checkSize leaves broken JSON to the decoder, which stops at the same place.
func checkSize(data []byte, root reflect.Type) *api.Error {
	if len(data) < 2*maxEntries {
		return nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	for tokens, objects := 1, 0; ; tokens++ {
		token, err := dec.ReadToken()
		if err != nil {
			return nil //nolint:nilerr // see above
		}
		if token.Kind() == '"' && namesValueOfCall(dec, token.String()) {
			_ = dec.SkipValue() // it stays text, whatever it holds. The next read has any error
			continue
		}
		if token.Kind() == '{' {
			objects++
		}
		kind, entries := dec.StackIndex(dec.StackDepth())
		if kind == '{' {
			entries /= 2
		}
		if entries > maxEntries {
			field, _ := locate(root, dec.StackPointer().Parent())
			return api.Exceeded(field, maxEntries, "has more than %d entries", maxEntries).Suggest("Send fewer at a time.")
		}
		if objects > maxObjects {
			return tooMany("objects", maxObjects)
		}
		if tokens > maxTokens {
			return tooMany("values", maxTokens)
		}
	}
}

// namesValueOfCall reports whether the string that dec has just read is the name of a case's args or returns.
func namesValueOfCall(dec *jsontext.Decoder, text string) bool {
	if text != "args" && text != "returns" {
		return false
	}
	kind, tokens := dec.StackIndex(dec.StackDepth())
	holder, _ := dec.StackIndex(dec.StackDepth() - 1)
	return kind == '{' && tokens%2 == 1 && holder == '[' && dec.StackPointer().Parent().Parent().LastToken() == "cases"
}

func tooMany(what string, limit int) *api.Error {
	return api.NewError(api.CodeRequestTooLarge, "the JSON has more than %d %s", limit, what).Limit(float64(limit)).Suggest("Send fewer rows or cases at a time.")
}
