package imagebuild

import "testing"

func TestConsoleIsShownAsPlainText(t *testing.T) {
	for console, want := range map[string]string{
		"\x1b[!p\x1b]104\a\x1b[?7h\x1b[6nlogin:\r\n":                  "login:",
		"see \x1b]8;;file:///a\x1b\\grüße\x1b]8;;\x1b\\ \x1b[0;32mok": "see grüße ok",
		"a\u009b\xc2\x01\x9bb":                                        "ab",
	} {
		if got := lastLines([]byte(console), 1); got != want {
			t.Errorf("%q is shown as %q, not %q", console, got, want)
		}
	}
}
