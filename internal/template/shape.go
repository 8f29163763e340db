package template

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/api"
)

// lines maps the dotted path of each field of a file to its line.
type lines map[string]int

// nearest returns the line of a field, or of the closest field that holds it.
func (l lines) nearest(field string) int {
	for field != "" {
		if line, found := l[field]; found {
			return line
		}
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
	return 1
}

// check compares a node with the type that it decodes into, and records its
// lines. The YAML library would name Go types instead of fields, and would cut
// the fraction off a number without a word.
func (l lines) check(node *yaml.Node, t reflect.Type, field string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if node.ShortTag() == "!!null" || reflect.PointerTo(t).Implements(reflect.TypeFor[yaml.Unmarshaler]()) && node.Kind == yaml.ScalarNode {
		return nil
	}
	want := ""
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		if node.Kind == yaml.MappingNode {
			return l.checkMapping(node, t, field)
		}
		want = "a mapping of \"key: value\" lines"
	case reflect.Slice:
		if node.Kind == yaml.SequenceNode {
			return l.checkEach(node.Content, t.Elem(), field)
		}
		want = "a list, such as [a, b]"
	default:
		want = scalarWanted(node, t)
	}
	if want == "" {
		return nil
	}
	if field == "" {
		field = "the file"
	}
	return fmt.Errorf("line %d: %s must be %s", node.Line, field, want)
}

func (l lines) checkEach(nodes []*yaml.Node, t reflect.Type, field string) error {
	for _, node := range nodes {
		if node.ShortTag() == "!!null" { // the library would drop it
			return fmt.Errorf("line %d: %s has an empty item; remove it, or put it in quotes", node.Line, field)
		}
		if err := l.check(node, t, field); err != nil {
			return err
		}
		if item := cmp.Or(node.Alias, node); item.Kind == yaml.ScalarNode {
			l[field+"["+api.Quote(item.Value)+"]"] = node.Line
		}
	}
	return nil
}

func scalarWanted(node *yaml.Node, t reflect.Type) string {
	var number float64
	isNumber := node.Decode(&number) == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	switch kind := t.Kind(); {
	case kind == reflect.String && node.Kind != yaml.ScalarNode:
		return "text; put it in quotes if it has brackets or braces"
	case kind == reflect.Bool && node.Decode(new(bool)) != nil:
		return "true or false"
	case kind == reflect.Float64 && !isNumber:
		return "a number, without quotes or a unit"
	case (kind == reflect.Int || kind == reflect.Int64) && (!isNumber || number != math.Trunc(number)):
		return "a whole number, without quotes or a unit"
	case (kind == reflect.Int || kind == reflect.Int64) && math.Abs(number) >= math.MaxInt64:
		return "a smaller number"
	case kind != reflect.String && isNumber && len(node.Value) > 1 && node.Value[0] == '0' && node.Value[1] != '.':
		return "a number without a leading zero, which YAML reads as octal"
	}
	return ""
}

func (l lines) checkMapping(node *yaml.Node, t reflect.Type, parent string) error {
	// The library skips a mapping with a repeated key, and so any runaway alias in it.
	if err := checkUnique(node, parent); err != nil {
		return err
	}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.ShortTag() == "!!merge" {
			merged := []*yaml.Node{value}
			if value.Kind == yaml.SequenceNode {
				merged = value.Content
			}
			if err := l.checkEach(merged, t, parent); err != nil {
				return err
			}
			continue
		}
		field := strings.TrimPrefix(parent+"."+key.Value, ".")
		l[field] = key.Line
		valueType, known := memberType(t, key.Value)
		if valueType == nil {
			return fmt.Errorf("line %d: %s is not a setting; the settings here are %s", key.Line, field, strings.Join(known, ", "))
		}
		if value.ShortTag() == "!!null" && needsValue(field) {
			return fmt.Errorf("line %d: %s has no value, which would allow more than any value; give it one, such as {} or [], or remove the key", key.Line, field)
		}
		if err := l.check(value, valueType, field); err != nil {
			return err
		}
	}
	return nil
}

// needsValue reports whether a field is a restriction. YAML reads a key without a value as
// an absent one, so it would lift the restriction that its author began to write.
func needsValue(field string) bool {
	parts := strings.Split(field, ".")
	if len(parts) < 3 {
		return false
	}
	if parts[0] == "tenants" {
		return true
	}
	switch setting := parts[2:]; setting[0] {
	case "tenants", "capabilities", "allow_commands", "allow_env", "user", "runtime", "reuse", "setup_network", "paths", "max_limits", "setup_limits":
		return true
	case "pool":
		return len(setting) == 2 && setting[1] == "max_jobs"
	case "commands": // commands.NAME.args.NAME.RULE
		return len(setting) == 5 && slices.Contains([]string{"type", "choices", "pattern", "min", "max"}, setting[4])
	}
	return false
}

func checkUnique(node *yaml.Node, parent string) error {
	seen := lines{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		field := strings.TrimPrefix(parent+"."+key.Value, ".")
		if first, repeated := seen[field]; repeated {
			return fmt.Errorf("line %d: %s is set on line %d too; keep one of the two", key.Line, field, first)
		}
		seen[field] = key.Line
	}
	return nil
}

// memberType returns the type under a key, or else the keys that exist.
func memberType(t reflect.Type, key string) (member reflect.Type, known []string) {
	if t.Kind() == reflect.Map {
		return t.Elem(), nil
	}
	for field := range t.Fields() {
		if !field.IsExported() {
			continue
		}
		if field.Tag.Get("yaml") == key {
			return field.Type, nil
		}
		known = append(known, field.Tag.Get("yaml"))
	}
	return nil, known
}
