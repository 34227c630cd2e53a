package versions

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodekiln/nodekiln/api"
)

// needAppArmor3 are the releases of containerd whose profile includes abi/3.0 even where AppArmor has no such file.
var needAppArmor3 = []string{"1.7.31", "2.1.7", "2.2.2", "2.2.3", "2.3.0-beta.0", "2.3.0-beta.1", "2.3.0-beta.2"}

// OnDistro returns why a release of a component cannot work on a distro, or nil if nothing is known against it.
func OnDistro(distro api.Distro, release string, name api.ComponentName, version string) *Conflict {
	exact, _, _ := strings.Cut(strings.TrimPrefix(version, "v"), "+")
	broken := slices.Contains(needAppArmor3, exact) || slices.Contains(needAppArmor3, Number(exact))
	if distro != api.Ubuntu || release != "20.04" || name != api.Containerd || !broken {
		return nil
	}
	cause := fmt.Sprintf("containerd %s writes a profile that the AppArmor of Ubuntu 20.04 cannot read, so no container would start", exact)
	return &Conflict{name, cause, "use the next release of that line which has the fix: 1.7.32, 2.1.8, 2.2.4 or 2.3.0"}
}
