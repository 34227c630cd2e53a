package deb

import (
	"fmt"
	"testing"
)

func TestVersionsRiseAsDpkgOrdersThem(t *testing.T) {
	rising := []string{"", "3.5.1~rc1-1", "3.5.1-1", "3.5.1-1+b1", "3.5.1-1+deb13u1", "3.5.1-1+deb13u10", "3.5.1-2", "3.5.10-1", "1:0.1"}
	for i := range len(rising) - 1 {
		if Compare(rising[i], rising[i+1]) >= 0 || Compare(rising[i+1], rising[i]) <= 0 {
			t.Errorf("%q is not below %q", rising[i], rising[i+1])
		}
	}
}

func TestAKernelsPackagesShareItsABI(t *testing.T) {
	for name, want := range map[string]string{
		"linux-image-6.12.57+deb13-cloud-amd64":     "6.12.57+deb13 6.12.57+deb13-cloud-amd64",
		"linux-image-6.1.0-40-cloud-amd64-unsigned": "6.1.0-40 6.1.0-40-cloud-amd64",
		"linux-image-unsigned-6.8.0-1010-aws":       "6.8.0-1010 6.8.0-1010-aws",
		"linux-modules-extra-6.8.0-31-generic":      "6.8.0-31 ",
		"linux-headers-6.12.57+deb13-common":        "6.12.57+deb13 ",
		"linux-image-virtual-hwe-20.04":             " ",
		"linux-base":                                " ",
	} {
		if got := KernelABI(name) + " " + KernelRelease(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAPackageGoesByTheSourceThatAdvisoriesName(t *testing.T) {
	got := fmt.Sprint(Installed(Stanzas(`Package: libssl3t64
Status: install ok installed
Source: openssl
Version: 3.5.1-1

Package: bsdutils
Source: util-linux (2.41-5)
Version: 1:2.41-5

Package: gone
Status: deinstall ok config-files
Version: 1

Package: linux-image-6.12.57+deb13-amd64
Source: linux-signed-amd64 (6.12.57+1)
Built-Using: linux (= 6.12.57-1)
Version: 6.12.57-1
`)))
	const want = "[{libssl3t64 3.5.1-1  openssl 3.5.1-1} {bsdutils 1:2.41-5  util-linux 2.41-5} " +
		"{linux-image-6.12.57+deb13-amd64 6.12.57-1  linux 6.12.57-1}]"
	if got != want {
		t.Errorf("got %s", got)
	}
}
