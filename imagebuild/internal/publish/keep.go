package publish

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// Keep says what a prune spares, beside all that is in use.
type Keep struct {
	// Image, if set, spares those of every other name.
	Image string
	// Newest counts the images of each name and architecture.
	Newest    int
	OlderThan time.Duration
	// LaunchedWithin spares an AMI from which anyone has started an instance so lately.
	LaunchedWithin time.Duration
	// IncludeShared also removes images whose users are out of sight.
	IncludeShared bool
	DryRun        bool
	// Confirm, if set, is shown what is about to be removed in one region or gallery, and may refuse that.
	Confirm func(doomed []Item) error
}

// Check refuses values that make no sense.
func (k Keep) Check() error {
	if k.Newest < 0 || k.OlderThan < 0 || k.LaunchedWithin < 0 {
		return exit.Refuse("--keep, --older-than or --launched-within is negative; give 0 or more")
	}
	return nil
}

// Item is one of our resources, and what became of it.
type Item struct {
	ID      string    `json:"id"`
	Region  string    `json:"region"`
	Image   string    `json:"image"`
	Created time.Time `json:"created"`
	// Kept gives the reason. It is empty for what is removed, or in a dry run would be.
	Kept string `json:"kept,omitempty"`

	// Family is empty for what no machine could start from.
	Family string `json:"-"`
}

// Apply leaves out other names, sorts the newest first, and gives each further reason to keep an item.
func (k Keep) Apply(items []Item) []Item {
	items = slices.DeleteFunc(items, func(item Item) bool { return k.Image != "" && item.Image != k.Image })
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.ID, b.ID)) })
	seen := map[string]int{}
	for i := range items {
		item := &items[i]
		switch seen[item.Family]++; {
		case item.Kept != "":
		case item.Created.IsZero():
			item.Kept = "has no date"
		case item.Family != "" && seen[item.Family] <= k.Newest:
			item.Kept = fmt.Sprintf("is among the %d newest", k.Newest)
		case time.Since(item.Created) < k.OlderThan:
			item.Kept = "is younger than " + k.OlderThan.String()
		}
	}
	return items
}

// ConfirmRemoval calls Confirm, if any of the sifted items is about to be removed.
func (k Keep) ConfirmRemoval(items []Item) error {
	doomed := slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return item.Kept != "" })
	if k.DryRun || k.Confirm == nil || len(doomed) == 0 {
		return nil
	}
	return k.Confirm(doomed)
}
