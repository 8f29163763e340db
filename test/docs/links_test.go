// Package docs checks the links of the project's Markdown pages.
package docs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	fenced      = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func pages(t *testing.T, patterns ...string) (all []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(found) == 0 {
			t.Fatalf("no page matches %s", pattern)
		}
		all = append(all, found...)
	}
	return all
}

// prose returns a page without its blocks of code.
func prose(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return fenced.ReplaceAllString(string(text), "")
}

// links returns the targets that are in the repository.
func links(t *testing.T, page string) (targets []string) {
	for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(t, page), ""), -1) {
		if !strings.Contains(match[1], "://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

// anchors names a page's headings as GitHub does.
func anchors(t *testing.T, page string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		seen[name]++
		if seen[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, seen[name]-1)
		}
		names = append(names, name)
	}
	return names
}

func TestEveryLinkAndAnchorResolves(t *testing.T) {
	for _, page := range pages(t, "README.md", "docs/*.md", "deployments/*.md") {
		for _, target := range links(t, page) {
			file, anchor, _ := strings.Cut(target, "#")
			file = filepath.Join(filepath.Dir(page), cmp.Or(file, filepath.Base(page)))
			if _, err := os.Stat(file); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && !slices.Contains(anchors(t, file), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, target)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	listed := links(t, filepath.Join(root, "README.md"))
	for _, page := range pages(t, "docs/*.md") {
		if name := "docs/" + filepath.Base(page); !slices.Contains(listed, name) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}
