package cmdrule

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// Command is a named command, as the YAML file has it.
type Command struct {
	Description string         `yaml:"description"`
	Run         []string       `yaml:"run"`
	Args        map[string]Arg `yaml:"args"`
}

var (
	placeholder = regexp.MustCompile(`\{[\w-]+\}`)
	shells      = []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}
	scriptFlag  = regexp.MustCompile(`^-[A-Za-z]*c[A-Za-z]*$`)
)

// used returns the arguments that a word of Run stands for. Other braces are text.
func (c *Command) used(word string) (names []string) {
	for _, found := range placeholder.FindAllString(word, -1) {
		name := found[1 : len(found)-1]
		if _, declared := c.Args[name]; declared {
			names = append(names, name)
		}
	}
	return names
}

// Prepare checks the operator's command, and fills in its defaults.
func (c *Command) Prepare() *api.Error {
	if (&api.JobRequest{Argv: c.Run}).Validate() != nil || len(c.used(c.Run[0])) > 0 {
		return api.Invalid("run", "needs a fixed program").Suggest(`Write it as [python3, -m, pytest, "{path}"].`)
	}
	if len(c.used(script(c.Run))) > 0 {
		return api.Invalid("run", "puts an argument into a shell's script, where it would be code").
			Suggest(`Pass it after the script, as in [sh, -c, 'wc -l "$1"', sh, "{path}"].`)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Args)) {
		arg, field, uses := c.Args[name], "args."+name, 0
		if !api.ValidID(name) {
			return api.Invalid(field, "has a name that is not allowed").Suggest("Use %s.", api.IDRule)
		}
		if err := arg.prepare(); err != nil {
			return err.Under(field + ".")
		}
		for _, word := range c.Run {
			if !slices.Contains(c.used(word), name) {
				continue
			}
			uses++
			if word != "{"+name+"}" && (arg.List || arg.Flag != "") {
				return api.Invalid(field, "is a list or has a flag, but is only a part of the word %s", api.Quote(word)).Suggest(`Give "{%s}" a word of its own.`, name)
			}
		}
		if uses == 0 {
			return api.Invalid(field, "is not used").Suggest(`Put "{%s}" in run.`, name)
		}
		c.Args[name] = arg
	}
	return nil
}

// script returns the word that a command hands to a shell as its script, if any.
func script(run []string) string {
	shell, flagged := false, false
	isFlag := func(word string) bool { return strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+") }
	for i, word := range run {
		switch {
		case !shell:
			shell = slices.Contains(shells, path.Base(word))
		case scriptFlag.MatchString(word):
			flagged = true
		case flagged && !isFlag(word) && (!isFlag(run[i-1]) || !strings.HasSuffix(strings.ToLower(run[i-1]), "o")): // -o and -O take a word
			return word
		}
	}
	return ""
}

// Describe returns what callers may know of the command.
func (c *Command) Describe(name string) api.Command {
	described := api.Command{Name: name, Description: c.Description, Args: []api.CommandArg{}}
	for _, name := range slices.Sorted(maps.Keys(c.Args)) {
		described.Args = append(described.Args, c.Args[name].describe(name))
	}
	return described
}

// Argv puts a caller's arguments in their places. A value never becomes more than
// one word, and is never searched for placeholders.
func (c *Command) Argv(given map[string]any) ([]string, *api.Error) {
	names := slices.Sorted(maps.Keys(c.Args))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, declared := c.Args[name]; !declared {
			return nil, api.NewError(api.CodeUnknownField, "the command has no argument %s", api.Quote(name)).At("args").
				Suggest("Its arguments are: %s.", cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	values := map[string][]string{}
	for _, name := range names {
		var refusal *api.Error
		values[name], refusal = c.Args[name].values("args."+name, given[name])
		if refusal != nil {
			return nil, refusal
		}
	}
	var argv []string
	for _, word := range c.Run {
		words, refusal := c.fill(word, values, given)
		if refusal != nil {
			return nil, refusal
		}
		argv = append(argv, words...)
	}
	if refusal := (&api.JobRequest{Argv: argv}).Validate(); refusal != nil {
		return nil, refusal.At("args")
	}
	return argv, nil
}

// fill returns what a word of Run becomes: nothing, if it has an argument that is absent.
func (c *Command) fill(word string, values map[string][]string, given map[string]any) (words []string, refusal *api.Error) {
	used := c.used(word)
	if len(used) == 0 {
		return []string{word}, nil
	}
	if slices.ContainsFunc(used, func(name string) bool { return len(values[name]) == 0 }) {
		return nil, nil
	}
	first := c.Args[used[0]]
	for _, value := range values[used[0]] {
		pairs := []string{"{" + used[0] + "}", value}
		for _, name := range used[1:] {
			pairs = append(pairs, "{"+name+"}", values[name][0])
		}
		filled := strings.NewReplacer(pairs...).Replace(word)
		chosen := first.AllowOptions || len(used) == 1 && value != "" && (first.Choices != nil || given[used[0]] == nil)
		switch {
		case strings.HasPrefix(filled, "-") && !strings.HasPrefix(word, "-") && !chosen:
			return nil, api.Invalid("args."+used[0], "gives %s, which the program would take for an option", api.Quote(filled)).
				Suggest("Give a value that does not start with -. Write such a file's name with ./ before it.")
		case first.Flag == "":
			words = append(words, filled)
		case first.Type != api.ArgBoolean:
			words = append(words, first.Flag, filled)
		case value == "true":
			words = append(words, first.Flag)
		}
	}
	return words, nil
}
