package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const checkout = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Error(err)
	}
	return string(text)
}

func TestTheReferenceIsCurrent(t *testing.T) {
	files, err := generate(checkout + "/api")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if read(t, filepath.Join(checkout, name)) != want {
			t.Errorf("%s is out of date; run `make generate`", name)
		}
	}
}

func TestAFieldNeedsADescription(t *testing.T) {
	if _, err := fieldsPage(comments{}); err == nil || !strings.Contains(err.Error(), "api.Rollout.Soak has no description") {
		t.Errorf("got %v", err)
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^a-z0-9 -]`)
)

// anchors follows GitHub's rule.
func anchors(page string) (found []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	top, _ := filepath.Glob(checkout + "/*.md")
	pages, _ := filepath.Glob(checkout + "/docs/*.md")
	if len(top) == 0 || len(pages) == 0 {
		t.Fatal("the manual is not where it was")
	}
	for _, page := range slices.Concat(top, pages) {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s leads nowhere", page, match[0])
			}
		}
	}
}
