package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func templatesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "templates [NAME]",
		Short: "List templates, or show one with its rules, named commands and the commands of its languages",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usageError(cmd, "give at most one template")
			}
			return nil
		},
	}
	asJSON := cmd.Flags().Bool("json", false, "print each template as one line of JSON")
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		if len(args) == 1 {
			t, err := c.Template(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case *asJSON:
				return out.json(t)
			}
			return printTemplate(out.stdout, t)
		}
		templates, err := c.Templates(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printEach(out, templates)
		}
		rows := [][]string{{"NAME", "GROUP", "CAPABILITIES", "LANGUAGES", "COMMANDS"}}
		for _, t := range templates {
			var commands []string
			for _, command := range t.Commands {
				commands = append(commands, command.Name)
			}
			rows = append(rows, []string{t.Name, t.Group, listed(t.Capabilities), listed(t.Languages), listed(commands)})
		}
		return printTable(out.stdout, rows)
	})
	return cmd
}

func listed[T ~string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return cmp.Or(strings.Join(texts, ","), "-")
}

func printTemplate(w io.Writer, t *api.Template) error {
	rows := fields{{"name", t.Name}, {"group", t.Group}, {"runtime", t.Runtime}, {"capabilities", listed(t.Capabilities)}, {"languages", listed(t.Languages)}}
	each := func(name string, items []string) {
		if items != nil && len(items) == 0 {
			rows.add(name, "(none)")
		}
		for _, item := range items {
			rows.add(name, item)
		}
	}
	for _, l := range []struct {
		name string
		api.Limits
	}{{"limits", t.Limits}, {"max_limits", t.MaxLimits}} {
		rows.add(l.name, fmt.Sprintf("timeout_s=%v cpus=%v memory_mb=%d stack_mb=%d disk_mb=%d pids=%d output_bytes=%d",
			l.TimeoutS, l.CPUs, l.MemoryMB, l.StackMB, l.DiskMB, l.PIDs, l.OutputBytes))
	}
	rows.add("images", strings.Join(t.Images, " "))
	each("allow_commands", t.AllowCommands)
	each("allow_env", t.AllowEnv)
	if p := t.Paths; p != nil {
		each("paths.allow", p.Allow)
		each("paths.deny", p.Deny)
		each("paths.read_only", p.ReadOnly)
		rows.add("paths.extensions", strings.Join(p.Extensions, " "))
		rows.add("paths.links", fmt.Sprint(p.Links))
		rows.add("paths.overwrite", fmt.Sprint(p.Overwrite))
	}
	for _, command := range t.Commands {
		rows = append(rows, []string{"command " + command.Name, command.Description})
		for _, arg := range command.Args {
			rows = append(rows, []string{"  --arg " + arg.Name, describeArg(arg)})
		}
	}
	var scripts scriptList
	for _, name := range t.Languages {
		language := t.LanguageCommands[name]
		rows.add("language "+name, language.File)
		rows.add("  build", scripts.commandLine(language.Build))
		rows.add("  run", scripts.commandLine(language.Run))
		for _, variable := range slices.Sorted(maps.Keys(language.Env)) {
			rows.add("  env", variable+"="+language.Env[variable])
		}
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	return scripts.print(w)
}

// scriptList has the words of commands that are too long for a table.
type scriptList []string

// commandLine puts a number in place of each word that has several lines.
func (s *scriptList) commandLine(argv []string) string {
	words := slices.Clone(argv)
	for i, word := range words {
		switch {
		case strings.Contains(word, "\n"):
			if !slices.Contains(*s, word) {
				*s = append(*s, word)
			}
			words[i] = fmt.Sprintf("<script %d>", slices.Index(*s, word)+1)
		case word == "" || strings.ContainsAny(word, " \t\"'"):
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}

func (s scriptList) print(w io.Writer) error {
	var text strings.Builder
	for i, script := range s {
		fmt.Fprintf(&text, "\n<script %d>\n", i+1)
		for line := range strings.SplitSeq(strings.TrimRight(script, "\n"), "\n") {
			fmt.Fprintln(&text, printable(strings.ReplaceAll("\t"+line, "\t", "    ")))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func describeArg(arg api.CommandArg) string {
	facts := []string{string(arg.Type)}
	add := func(applies bool, format string, args ...any) {
		if applies {
			facts = append(facts, fmt.Sprintf(format, args...))
		}
	}
	add(arg.Required, "required")
	add(arg.List, "repeatable")
	add(arg.Choices != nil, "one of %s", strings.Join(arg.Choices, "|"))
	add(arg.Pattern != "", "matching %s", arg.Pattern)
	add(arg.Min != nil, "from %v", *cmp.Or(arg.Min, new(0.0)))
	add(arg.Max != nil, "up to %v", *cmp.Or(arg.Max, new(0.0)))
	add(arg.Default != nil, "default %v", arg.Default)
	return strings.TrimSpace(arg.Description + " (" + strings.Join(facts, ", ") + ")")
}

// parseArgs gives a name that is repeated a list. The dispatcher reads numbers and booleans from text.
func parseArgs(cmd *cobra.Command, pairs []string) (map[string]any, error) {
	args := map[string]any{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usageError(cmd, "--arg %s needs the form NAME=VALUE", api.Quote(pair))
		}
		switch earlier := args[name].(type) {
		case nil:
			args[name] = value
		case []any:
			args[name] = append(earlier, value)
		default:
			args[name] = []any{earlier, value}
		}
	}
	return args, nil
}
