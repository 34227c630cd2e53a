package api

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Sysctls maps the names of kernel settings to their values.
type Sysctls map[string]SysctlValue

// SysctlValue may be written as a number.
//
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:Type=""
type SysctlValue string

// UnmarshalJSON reads either form.
func (v *SysctlValue) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, (*string)(v))
	}
	return json.Unmarshal(text, (*json.Number)(v))
}

var swapSeparators = strings.NewReplacer(".", "/", "/", ".")

// SysctlPath returns where a setting with a checked name is under /proc/sys.
func SysctlPath(name string) string { return swapSeparators.Replace(name) }

var (
	sysctlNameForm  = regexp.MustCompile(`^[a-z][\w-]*([./][\w@:+-]+)+$`)
	sysctlValueForm = regexp.MustCompile(`^[!-~][ -~\t]*$`)

	// The agent keeps these at 1, at 0, and as the guard's policy says.
	sysctlsKeptOn  = regexp.MustCompile(`^net\.(ipv4\.ip_forward|ipv[46]\.conf\.all\.forwarding|bridge\.bridge-nf-call-ip6?tables)$`)
	sysctlsKeptOff = regexp.MustCompile(`^net\.ipv6\.conf\.[^.]+\.accept_redirects$`)
	sysctlsOfGuard = regexp.MustCompile(`^net\.ipv6\.conf\.[^.]+\.accept_ra$`)
)

const maxSysctlText = 200

// sysctls returns them with each name in its dotted form. As in sysctl.d, a slash then stands for a dot in a link's name.
func (c *checker) sysctls(field string, written Sysctls) Sysctls {
	if len(written) == 0 {
		return nil
	}
	dotted := Sysctls{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		at, value := field+"."+name, strings.TrimSpace(string(written[name]))
		if !c.require(at, name, len(name) <= maxSysctlText && sysctlNameForm.MatchString(name), "a name such as vm.max_map_count") {
			continue
		}
		if name[strings.IndexAny(name, "./")] == '/' {
			name = swapSeparators.Replace(name)
		}
		switch {
		case !c.require(at, value, len(value) <= maxSysctlText && sysctlValueForm.MatchString(value), "one line of up to 200 characters"):
		case dotted[name] != "":
			c.add(at, "is set twice, with dots and with slashes", "keep one of the two")
		case sysctlsOfGuard.MatchString(name):
			c.add(at, "is set by the guard", "remove it, and use routerAdvertisements")
		case sysctlsKeptOn.MatchString(name) && value != "1", sysctlsKeptOff.MatchString(name) && value != "0":
			c.add(at, "is kept at another value by the agent", "remove it")
		}
		dotted[name] = SysctlValue(value)
	}
	return dotted
}
