package layer

import (
	"runtime"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/imagebuild/internal/project"
)

func TestFindAgentRefusesWhatTheImageCannotRun(t *testing.T) {
	const dynamic = "/bin/sh"
	native, foreign := api.AMD64, api.ARM64
	if runtime.GOARCH == "arm64" {
		native, foreign = foreign, native
	}
	target := func(arch api.Arch, glibc string) project.Target {
		return project.Target{Arch: arch, Recipe: distros.Recipe{Glibc: glibc}}
	}
	if got, err := FindAgent([]string{"program_test.go", dynamic}, target(native, "9.0")); got != dynamic {
		t.Errorf("got %q, %v", got, err)
	}
	for want, target := range map[string]project.Target{
		", not " + string(foreign): target(foreign, "9.0"), "and the image has 2.3": target(native, "2.3"),
	} {
		if _, err := FindAgent([]string{dynamic}, target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
