// Package script turns a Lua file and its library into one script for Redis, and
// calls it with named arguments.
//
// The file defines "local function main(...)", and main's parameters are the names
// of the script's arguments. Each arrives as a string, and a bool as '1' or '0'. If
// the name of the last one ends in "_list", it is a table of any number of strings.
//
// keys.Outbox and keys.Job(ref) stand for the keys of package keys. They are replaced
// here, so they cost Redis nothing.
//
// If main can reach the library's variable "deferred", the library's function
// flush_deferred runs after main has returned.
package script

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Script is a script that is compiled when it is first used, so that a program that
// never talks to Redis does not pay for it at its start.
type Script struct {
	name    string
	compile func() compiled
}

type compiled struct {
	// lua is a *redis.Script. Script must not lead to that type, for the reason that queue.connection gives.
	lua        any
	parameters []string
}

// Args are the arguments of one call, by the names of main's parameters. A list is a
// []any. The last parameters may be left out, and are then nil.
type Args map[string]any

// New returns a script. Its first use panics if the file has no main, or if any of the
// Lua names a key wrongly.
func New(name, library, file string) *Script {
	return &Script{name: name, compile: sync.OnceValue(func() compiled {
		source, parameters, err := assemble(library, file)
		if err != nil {
			panic(fmt.Sprintf("script %s: %v", name, err))
		}
		return compiled{redis.NewScript(source), parameters}
	})}
}

// Load makes Redis compile the script, without running it.
func Load(ctx context.Context, client redis.Scripter, s *Script) error {
	return luaOf(s).Load(ctx, client).Err()
}

// Run runs the script, and sends its source if Redis does not have that.
func Run(ctx context.Context, client redis.Scripter, s *Script, args Args) *redis.Cmd {
	return luaOf(s).Run(ctx, client, nil, s.inOrder(args)...)
}

// Queue adds the script to a pipeline. The command fails with NOSCRIPT if Redis does not have it.
func Queue(ctx context.Context, pipeline redis.Pipeliner, s *Script, args Args) *redis.Cmd {
	return luaOf(s).EvalSha(ctx, pipeline, nil, s.inOrder(args)...)
}

func luaOf(s *Script) *redis.Script { return s.compile().lua.(*redis.Script) }

// inOrder panics if the names do not fit the script, which is a mistake in the calling code.
func (s *Script) inOrder(args Args) []any {
	parameters := s.compile().parameters
	if len(args) > len(parameters) {
		panic(fmt.Sprintf("script %s takes only %v", s.name, parameters))
	}
	values := make([]any, 0, len(args))
	for _, name := range parameters[:len(args)] {
		value, given := args[name]
		switch {
		case !given:
			panic(fmt.Sprintf("script %s takes %v, and was not given %s", s.name, parameters, name))
		case isList(name):
			values = append(values, value.([]any)...)
		default:
			values = append(values, value)
		}
	}
	return values
}

func isList(parameter string) bool { return strings.HasSuffix(parameter, "_list") }

var mainFunction = regexp.MustCompile(`(?m)^local function main\((.*)\)$`)

// assemble returns the whole source of a script, and main's parameters.
func assemble(library, file string) (source string, parameters []string, err error) {
	declaration := mainFunction.FindStringSubmatch(file)
	if declaration == nil {
		return "", nil, fmt.Errorf("it has no line that matches %s", mainFunction)
	}
	parameters = strings.Fields(strings.ReplaceAll(declaration[1], ",", " "))
	source, err = expandKeys(library + file)
	if err != nil {
		return "", nil, err
	}
	source += callOfMain(parameters)
	if _, reached := prune(source); reached["deferred"] {
		source += "flush_deferred()\n"
	}
	source, _ = prune(source + "return main_reply\n")
	return source, parameters, nil
}

// callOfMain returns the Lua that calls main, and keeps its result in main_reply.
func callOfMain(parameters []string) string {
	lua := "local main_reply\n"
	arguments := make([]string, len(parameters))
	for i, name := range parameters {
		arguments[i] = fmt.Sprintf("ARGV[%d]", i+1)
		if isList(name) {
			// Lua's unpack cannot return more than a few thousand values.
			lua += fmt.Sprintf("local main_list = {}\nfor i = %d, #ARGV do main_list[i - %d] = ARGV[i] end\n", i+1, i)
			arguments[i] = "main_list"
		}
	}
	return lua + "main_reply = main(" + strings.Join(arguments, ", ") + ")\n"
}
