package tool

import (
	"fmt"
	"strings"
	"testing"
)

func TestRequireNamesAllThatIsMissing(t *testing.T) {
	err := Require(Need{"sh", "dash", ""}, Need{"no-such-a", "one", ""}, Need{"/no/such/b", "two", "make it"}, Need{"no-such-c", "one", ""})
	want := "this machine lacks no-such-a, /no/such/b, no-such-c; run `apt-get install one two`; where there is no two, make it"
	if err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestOtherSystemsAreSentToTheBuilderImage(t *testing.T) {
	if err := onlyLinux("darwin"); !strings.Contains(fmt.Sprint(err), "nodekiln-builder:") || onlyLinux("linux") != nil {
		t.Errorf("got %v", err)
	}
}
