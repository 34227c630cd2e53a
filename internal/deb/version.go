package deb

import "pault.ag/go/debian/version"

// Compare orders two versions as dpkg does. What is no version is below all others.
func Compare(a, b string) int {
	x, errA := version.Parse(a)
	y, errB := version.Parse(b)
	switch {
	case errA == nil && errB == nil:
		return version.Compare(x, y)
	case errA == nil:
		return 1
	case errB == nil:
		return -1
	}
	return 0
}

// IsVersion reports whether dpkg would take the text for one.
func IsVersion(text string) bool {
	_, err := version.Parse(text)
	return err == nil
}
