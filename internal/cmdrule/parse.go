// Package cmdrule owns what a template lets callers run: its allow-list of
// commands, the variables that would undo that, and its named commands.
package cmdrule

import (
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sandq/sandq/api"
)

// The names of the rules, as denials give them.
const (
	RuleEmpty      = "commands.empty"
	RuleSyntax     = "commands.shell_syntax"
	RuleAssignment = "commands.assignment"
	RuleNoMatch    = "allow_commands"
	RuleLogin      = "commands.login"
	RuleUser       = "commands.user"
	RuleCwd        = "commands.cwd"
	RuleCaseArgv   = "commands.case_argv"
	RuleEnv        = "commands.env"
	RuleAllowEnv   = "allow_env"
)

// MaxScriptBytes bounds a script that is to be parsed. Its tree takes far more memory than its text.
const MaxScriptBytes = 64 << 10

// Deny returns a command_denied error.
func Deny(rule, field, format string, args ...any) *api.Error {
	refusal := api.NewError(api.CodeCommandDenied, format, args...).At(field)
	refusal.Details.Rule = rule
	return refusal
}

// Parse returns the words of a script that is one plain command.
func Parse(script string) ([]string, *api.Error) {
	if len(script) > MaxScriptBytes {
		return nil, api.Exceeded("shell", MaxScriptBytes, "takes %d bytes, above the limit of %d where commands are restricted", len(script), MaxScriptBytes).
			Suggest("Send the command as argv, or pass the data as a file or on stdin.")
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	switch {
	case err != nil:
		return nil, Deny(RuleSyntax, "shell", "the command cannot be parsed: %.200s", err.Error()).
			Suggest("Send one plain command, close each quote, and put any argument with special characters in single quotes.")
	case len(file.Stmts) == 0:
		return nil, empty()
	case len(file.Stmts) > 1:
		return nil, shellSyntax("more than one command", "Send each command as a job of its own.")
	}
	statement := file.Stmts[0]
	call, plain := statement.Cmd.(*syntax.CallExpr)
	_, chained := statement.Cmd.(*syntax.BinaryCmd)
	_, declares := statement.Cmd.(*syntax.DeclClause)
	switch {
	case chained:
		return nil, shellSyntax("a pipe, && or ||", "Send each command as a job of its own. Give paths in place of cd, and pass input as stdin.")
	case len(statement.Redirs) > 0:
		return nil, shellSyntax("a redirection", "Pass input as stdin, and read stdout and stderr from the result.")
	case statement.Background || statement.Negated:
		return nil, shellSyntax("& or !", "Leave it out. In a session, set background to let a command run on.")
	case declares || plain && len(call.Assigns) > 0:
		return nil, Deny(RuleAssignment, "shell", "the command starts by setting a variable, but it runs without a shell").
			Suggest("Start with the program's name, and put the variable in the job's env.")
	case !plain:
		return nil, shellSyntax("a keyword, a group or a function", "Send only a program's name and its arguments.")
	}
	for _, word := range call.Args {
		if what := expansion(word); what != "" {
			return nil, shellSyntax(what, "Write out the values. To pass the characters as they are, put the argument in single quotes.")
		}
	}
	argv, err := expand.Fields(&expand.Config{}, call.Args...)
	if err != nil || len(argv) == 0 || argv[0] == "" {
		return nil, empty()
	}
	return argv, (&api.JobRequest{Argv: argv}).Validate()
}

func empty() *api.Error {
	return Deny(RuleEmpty, "shell", "the command is empty").Suggest("Send a program's name and its arguments.")
}

func shellSyntax(what, advice string) *api.Error {
	return Deny(RuleSyntax, "shell", "the command has %s, but it runs without a shell", what).Suggest("%s", advice)
}

// expansion names what a shell would replace in a word, if anything.
func expansion(word *syntax.Word) string {
	const substitution = "a variable or a substitution"
	if syntax.SplitBraces(word) {
		for _, part := range word.Parts {
			if _, braces := part.(*syntax.BraceExp); braces {
				return "a brace expansion"
			}
		}
	}
	for i, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if i == 0 && strings.HasPrefix(part.Value, "~") {
				return "a ~"
			}
			for at := 0; at < len(part.Value); at++ {
				if c := part.Value[at]; c == '\\' {
					at++
				} else if c == '*' || c == '?' || c == '[' {
					return fmt.Sprintf("the wildcard %c", c)
				}
			}
		case *syntax.SglQuoted:
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				if _, literal := inner.(*syntax.Lit); !literal {
					return substitution
				}
			}
		default:
			return substitution
		}
	}
	return ""
}
