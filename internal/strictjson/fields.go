package strictjson

import (
	"encoding/json"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
)

// locate returns a field's name as errors write it, and its type if it has one.
func locate(t reflect.Type, pointer jsontext.Pointer) (string, reflect.Type) {
	field := ""
	for token := range pointer.Tokens() {
		t = dereference(t)
		switch {
		case t == nil || t == reflect.TypeFor[json.RawMessage]() || t.Kind() != reflect.Map && t.Kind() != reflect.Slice && t.Kind() != reflect.Struct:
			return strings.TrimPrefix(field, "."), t // the caller may nest to any depth here
		case t.Kind() == reflect.Map:
			field, t = field+"["+api.Quote(token)+"]", t.Elem()
		case t.Kind() == reflect.Slice:
			field, t = field+"["+token[:min(len(token), 20)]+"]", t.Elem()
		default:
			field, t = field+"."+strings.ToValidUTF8(token[:min(len(token), 120)], ""), member(t, token)
		}
	}
	return strings.TrimPrefix(field, "."), dereference(t)
}

func dereference(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func structFields(t reflect.Type) []reflect.StructField {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	return reflect.VisibleFields(t)
}

func member(t reflect.Type, name string) reflect.Type {
	for _, field := range structFields(t) {
		if jsonName(field) == name {
			return field.Type
		}
	}
	return nil
}

func fieldNames(t reflect.Type) (names []string) {
	for _, field := range structFields(t) {
		if name := jsonName(field); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func describe(t reflect.Type) string {
	if t == nil {
		return "the type that /openapi.json gives"
	}
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number, without quotes or a unit"
	case reflect.Int, reflect.Int64:
		return "a whole number, without quotes or a unit"
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "a string in standard base64, with padding and without line breaks"
		}
		return "a list in which each item is " + describe(dereference(t.Elem()))
	case reflect.Map:
		return "an object in which each value is " + describe(dereference(t.Elem()))
	default:
		return "an object with fields from " + strings.Join(fieldNames(t), ", ")
	}
}
