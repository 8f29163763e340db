package keys

import (
	"fmt"
	"regexp"
	"strings"
)

var placeholder = regexp.MustCompile(`<\w+>`)

// literals has the text around the placeholders of each key, by the name of its variable.
var literals = map[string][]string{}

// Literals returns the text before, between and after the placeholders of the key
// whose variable has this name, or nil if there is none.
func Literals(name string) []string { return literals[name] }

func fixed(name, key string) string {
	literals[name] = []string{key}
	return key
}

// pattern returns a function that takes one value for each placeholder.
func pattern(name, key string) func(values ...string) string {
	around := placeholder.Split(key, -1)
	literals[name] = around
	return func(values ...string) string {
		if len(values) != len(around)-1 {
			panic(fmt.Sprintf("the key %s was given %d values", key, len(values)))
		}
		var filled strings.Builder
		for i, value := range values {
			filled.WriteString(around[i])
			filled.WriteString(value)
		}
		filled.WriteString(around[len(values)])
		return filled.String()
	}
}
