package template

import (
	"embed"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/api"
)

// Polyglot is the built-in template with every built-in language.
const Polyglot = "polyglot"

//go:embed builtin.yaml
var builtinYAML []byte

//go:embed scripts
var scripts embed.FS

var builtins = sync.OnceValue(func() map[string]entry {
	var parsed file
	if err := yaml.Unmarshal(builtinYAML, &parsed); err != nil {
		panic(err)
	}
	polyglot := parsed.Templates[Polyglot].Image
	polyglot.Packages = slices.Concat(parsed.Templates[api.DefaultTemplate].Image.Packages, polyglot.Packages)
	for _, language := range parsed.Templates[Polyglot].Languages {
		inlineScripts(language.Build)
		inlineScripts(language.Run)
	}
	return parsed.Templates
})

// inlineScripts replaces each word that names a script with its text, so that
// an image needs no file of sandq's.
func inlineScripts(command []string) {
	for i, word := range command {
		if strings.HasPrefix(word, "scripts/") {
			text, err := scripts.ReadFile(word)
			if err != nil {
				panic(err)
			}
			command[i] = string(text)
		}
	}
}

// Default returns the template that jobs get without any file.
func Default() Template {
	t, _ := entry{}.resolve(api.DefaultTemplate, "") // an empty entry has no fault
	return t
}

// base returns the values that the template of this name starts from.
func base(name string) Template {
	from, builtin := builtins()[name]
	if !builtin {
		from = builtins()[api.DefaultTemplate]
		from.Pool.Min = new(1)
	}
	limits := api.Limits{TimeoutS: 300, CPUs: 1, MemoryMB: 2048, DiskMB: 4096, PIDs: 1024, OutputBytes: 1 << 20, StackMB: api.DefaultStackMB}
	return Template{
		Name: name, Group: DefaultGroup,
		Source:      Source{Packages: slices.Clone(from.Image.Packages), Reference: from.Image.Reference},
		Languages:   maps.Clone(from.Languages),
		Limits:      limits,
		BuildLimits: api.Limits{TimeoutS: 60, OutputBytes: 64 << 10}.Or(limits),
		MaxLimits:   api.Limits{TimeoutS: 3600, CPUs: 8, MemoryMB: 16384, DiskMB: 32768, PIDs: 4096, OutputBytes: 64 << 20, StackMB: 16384},
		Pool:        Pool{Min: *from.Pool.Min, MaxJobs: 10_000, MaxAgeS: 3600},
	}
}

// following fills the keys that the entry of polyglot leaves out from that of
// default. A built-in template must not be a way round the operator's limits.
func (e entry) following(def entry) entry {
	def.Image, def.Images, def.Languages, def.Pool.Min = nil, nil, nil, nil
	def.Setup, def.PythonPackages, def.Preload, def.Commands = nil, nil, nil, nil
	// What it states wins over keys that could not go with it.
	if e.Capabilities != nil && (slices.Contains(e.Capabilities, api.CapabilityCode) || !slices.Contains(e.Capabilities, api.CapabilityShell)) {
		def.AllowCommands = nil
	}
	if e.AllowCommands != nil {
		def.Capabilities = slices.DeleteFunc(slices.Clone(def.Capabilities), func(c api.Capability) bool { return c == api.CapabilityCode })
	}
	if e.Preload != nil {
		def.Warm = nil
	}
	fillUnset(reflect.ValueOf(&e).Elem(), reflect.ValueOf(def))
	return e
}

func fillUnset(to, from reflect.Value) {
	if to.Kind() == reflect.Struct {
		for i := range to.NumField() {
			fillUnset(to.Field(i), from.Field(i))
		}
	} else if to.IsZero() {
		to.Set(from)
	}
}
