package daemon

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const printFlag = "print-settings"

var (
	nextURL     = regexp.MustCompile(`,[a-z+]+://`)
	credentials = regexp.MustCompile(`(?s)^(,?[a-z+]+://)?.*@`)
	passwords   = regexp.MustCompile(`(password=)[^&]*`)
)

// masked hides the credentials in a list of URLs, even in those that would not parse.
func masked(list string) (out string) {
	list = passwords.ReplaceAllString(list, "${1}xxxxx")
	from := 0
	for _, next := range append(nextURL.FindAllStringIndex(list, -1), []int{len(list)}) {
		out, from = out+credentials.ReplaceAllString(list[from:next[0]], "${1}xxxxx@"), next[0]
	}
	return out
}

// DeclarePrint declares the flag that SettleOrPrint obeys.
func DeclarePrint(flags *pflag.FlagSet) {
	DeclareAction(flags, printFlag, "print all settings as a section of the config file, without passwords, and exit")
}

// SettleOrPrint is Settle, and then prints the settings if that was asked for.
func SettleOrPrint(cmd *cobra.Command, section string) (printed bool, _ error) {
	flags := cmd.Flags()
	if err := Settle(flags, section); err != nil {
		return false, err
	}
	if asked, _ := flags.GetBool(printFlag); !asked {
		return false, nil
	}
	values := map[string]any{}
	flags.VisitAll(func(flag *pflag.Flag) {
		switch list, isList := flag.Value.(pflag.SliceValue); {
		case !isSetting(flag) || flag.Name == "config":
		case isList:
			values[Key(flag.Name)] = list.GetSlice()
		case strings.HasSuffix(flag.Name, "-url"):
			values[Key(flag.Name)] = masked(flag.Value.String())
		case flag.Value.Type() == "string":
			values[Key(flag.Name)] = flag.Value.String()
		default:
			values[Key(flag.Name)] = &yaml.Node{Kind: yaml.ScalarNode, Value: flag.Value.String()}
		}
	})
	encoder := yaml.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent(2)
	return true, encoder.Encode(map[string]any{section: values})
}
