package script

import (
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/queue/keys"
)

// expandKeys replaces keys.Name with a string, and keys.Name(a, b) with a concatenation.
func expandKeys(source string) (string, error) {
	var expanded strings.Builder
	for {
		start := strings.Index(source, "keys.")
		if start < 0 {
			return expanded.String() + source, nil
		}
		end := start + len("keys.")
		for end < len(source) && !separates(rune(source[end])) {
			end++
		}
		name := source[start+len("keys.") : end]
		if name == "" || start > 0 && !separates(rune(source[start-1])) {
			// This is the end of a sentence, or of a longer name.
			expanded.WriteString(source[:end])
			source = source[end:]
			continue
		}
		arguments, rest := cutArguments(source[end:])
		expression, err := keyExpression(name, arguments)
		if err != nil {
			return "", err
		}
		expanded.WriteString(source[:start])
		expanded.WriteString(expression)
		source = rest
	}
}

func keyExpression(name string, arguments []string) (string, error) {
	literals := keys.Literals(name)
	if literals == nil {
		return "", fmt.Errorf("there is no keys.%s", name)
	}
	if len(arguments) != len(literals)-1 {
		return "", fmt.Errorf("keys.%s takes %d values, and is given %d", name, len(literals)-1, len(arguments))
	}
	terms := []string{"'" + literals[0] + "'"}
	for i, argument := range arguments {
		terms = append(terms, "("+strings.TrimSpace(argument)+")")
		if after := literals[i+1]; after != "" {
			terms = append(terms, "'"+after+"'")
		}
	}
	return "(" + strings.Join(terms, " .. ") + ")", nil
}

// cutArguments splits off the arguments in parentheses with which the Lua starts, if it
// does. A string among them must have no comma or parenthesis.
func cutArguments(lua string) (arguments []string, rest string) {
	if !strings.HasPrefix(lua, "(") {
		return nil, lua
	}
	depth, start := 0, 1
	for i, char := range lua {
		switch char {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth == 0 {
			return append(arguments, lua[start:i]), lua[i+1:]
		}
		if depth == 1 && char == ',' {
			arguments = append(arguments, lua[start:i])
			start = i + 1
		}
	}
	return nil, lua
}
