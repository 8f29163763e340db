package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/internal/textfile"
)

// Precedence tells users where a setting can be given.
const Precedence = "Each flag can also be a variable, or a key in the %q section of the --config file:\n" +
	"--log-level is SANDQ_LOG_LEVEL and log_level. A flag beats a variable, which beats the file."

const actionMark = "action"

// DeclareAction declares a flag that makes a daemon do something else and exit. It is no setting, so
// neither a variable nor the config file can give it.
func DeclareAction(flags *pflag.FlagSet, name, usage string) *bool {
	given := flags.Bool(name, false, usage)
	flags.Lookup(name).Annotations = map[string][]string{actionMark: {}}
	return given
}

// Key returns a flag's name in the config file.
func Key(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

// Variable returns a flag's name in the environment.
func Variable(flag string) string { return "SANDQ_" + strings.ToUpper(Key(flag)) }

func isSetting(flag *pflag.Flag) bool {
	return flag.Name != "help" && flag.Name != "version" && flag.Annotations[actionMark] == nil
}

// Settle gives each flag that was not passed the value of its variable, or else
// of its key in a section of the file that the flag "config" names.
func Settle(flags *pflag.FlagSet, section string) (err error) {
	settings := map[string]*pflag.Flag{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if !isSetting(flag) {
			return
		}
		settings[Key(flag.Name)] = flag
		name := Variable(flag.Name)
		if value := os.Getenv(name); value != "" && !flag.Changed && (octal(flag, value) || flags.Set(flag.Name, value) != nil) {
			err = errors.Join(err, fmt.Errorf("%s is %q, but must be %s, as for --%s", name, value, describe(flag), flag.Name))
		}
	})
	config := settings["config"]
	if err != nil || config == nil || config.Value.String() == "" {
		return err
	}
	delete(settings, "config")
	path := config.Value.String()
	values, err := readSection(path, section)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		node, flag := values[key], settings[key]
		place := fmt.Sprintf("line %d: %s.%s", node.Line, section, key)
		switch {
		case flag == nil:
			err = errors.Join(err, fmt.Errorf("%s is not a setting; the settings here are %s", place, strings.Join(slices.Sorted(maps.Keys(settings)), ", ")))
		case !flag.Changed && !set(flags, flag, &node):
			err = errors.Join(err, fmt.Errorf("%s must be %s, as for --%s", place, describe(flag), flag.Name))
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// readSection leaves what is in the file's other sections to those who use them.
func readSection(path, section string) (map[string]yaml.Node, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = textfile.Decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read the config file: %w", err)
	}
	var sections, values map[string]yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document map[string]yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("%w; the file must be a YAML mapping, with plain spaces for indents and after colons", err)
		}
		if sections != nil && document != nil {
			return nil, errors.New("a second document starts; put all sections in one")
		}
		if document != nil {
			sections = document
		}
	}
	node, found := sections[section]
	if !found && section == "worker" { // the others read the whole file, and so notice a misspelt section
		return nil, errors.New(`it has no section "worker", and a worker reads no other: add one, or leave out --config`)
	}
	if found && node.Decode(&values) != nil {
		return nil, fmt.Errorf("line %d: %s must be a mapping of \"key: value\" lines, with each key once", node.Line, section)
	}
	return values, nil
}

// set reports whether a node is a value for the flag. An empty one leaves the default.
func set(flags *pflag.FlagSet, flag *pflag.Flag, node *yaml.Node) bool {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	list, takesList := flag.Value.(pflag.SliceValue)
	switch {
	case node.ShortTag() == "!!null":
		return true
	case octal(flag, node.Value):
		return false
	case node.Kind == yaml.SequenceNode && takesList:
		var items []string
		flag.Changed = node.Decode(&items) == nil && list.Replace(items) == nil
		return flag.Changed
	}
	return node.Kind == yaml.ScalarNode && flags.Set(flag.Name, node.Value) == nil
}

func describe(flag *pflag.Flag) string {
	switch kind := flag.Value.Type(); kind {
	case "bool":
		return "true or false"
	case "duration":
		return "a time such as 90s or 24h"
	case "int", "int64":
		return "a whole number without a unit or a leading zero"
	case "string":
		return "text"
	default:
		return "of type " + kind
	}
}
