package script

import "strings"

// prune blanks out the comments, and the functions and variables that a script cannot
// reach, since Redis would make each of them anew in every call, at 5% of a brief job's time.
// Lines keep their numbers, for the sake of errors. It also returns the words of the code that is left.
//
// It knows a declaration by "local function NAME(" or "local NAME = " at the margin.
// That ends on the same line, or else with the next "end" or "}" at the margin.
func prune(source string) (pruned string, reached map[string]bool) {
	lines := strings.Split(source, "\n")
	reached = map[string]bool{}
	// Only what follows a declaration can name it, so one pass backwards will do.
	for end := len(lines); end > 0; {
		start := startOfBlock(lines, end-1)
		block := lines[start:end]
		name := declaredName(block)
		unreachable := name != "" && !reached[name]
		for i, line := range block {
			if unreachable || strings.HasPrefix(strings.TrimLeft(line, " "), "--") {
				block[i] = ""
			}
			for word := range strings.FieldsFuncSeq(block[i], separates) {
				reached[word] = true
			}
		}
		end = start
	}
	return strings.Join(lines, "\n"), reached
}

// startOfBlock returns the line that opens what the given one closes, or else that same line.
func startOfBlock(lines []string, last int) int {
	if lines[last] != "end" && lines[last] != "}" {
		return last
	}
	start := last - 1
	for start > 0 && !atMargin(lines[start]) {
		start--
	}
	return start
}

// declaredName returns the name that a block declares, or "" if it is not one whole declaration.
func declaredName(block []string) string {
	if function, found := strings.CutPrefix(block[0], "local function "); found {
		if len(block) == 1 && !strings.HasSuffix(function, " end") {
			return ""
		}
		name, _, _ := strings.Cut(function, "(")
		return name
	}
	variable, found := strings.CutPrefix(block[0], "local ")
	name, _, assigned := strings.Cut(variable, " = ")
	if !found || !assigned || strings.ContainsFunc(name, separates) {
		return ""
	}
	return name
}

func atMargin(line string) bool { return line != "" && line[0] != ' ' }

func separates(r rune) bool {
	return r != '_' && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
}
