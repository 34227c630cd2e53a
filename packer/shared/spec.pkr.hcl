# Reads the Image. Every template links to this file.

variable "spec" {
  type        = string
  description = "The path of the Image."

  validation {
    condition     = can(yamldecode(file(abspath(var.spec))).name)
    error_message = "The spec must be the path of an Image; `nodekiln validate` says what is wrong with one."
  }

  validation {
    condition     = !can(yamldecode(file(abspath(var.spec))).extends)
    error_message = "The templates read the Image themselves, and cannot follow `extends`; give them an Image that is whole."
  }

  # A validation cannot use locals.
  validation {
    condition = can(regex(
      "^(debian (12|13)|ubuntu (20|22|24)\\.04|flatcar (stable|beta|alpha|lts)(/[0-9]+\\.[0-9]+\\.[0-9]+)?)$",
      join(" ", [for field in ["distro", "release"] : yamldecode(file(abspath(var.spec)))[field]]),
    ))
    error_message = "The Image's distro and release must be debian 12 or 13; ubuntu 20.04, 22.04 or 24.04; or flatcar stable, beta, alpha, lts or CHANNEL/VERSION."
  }
}

locals {
  # Alone, file() would start from the template's folder and not from the user's.
  spec_path = abspath(var.spec)
  spec      = yamldecode(file(local.spec_path))
  lock_path = "${regex_replace(local.spec_path, "\\.[^./]*$", "")}.lock"

  distro = local.spec.distro
  # YAML reads an unquoted 13 or 20.04 as a number.
  release = convert(local.spec.release, string)
  archs   = try(coalescelist(local.spec.archs), ["amd64"])

  locations = concat(
    [for component in local.spec.components : try(component.url, "")],
    try([for runtime in local.spec.runtimes : try(runtime.url, "")], []),
  )
  sources = compact(try([for file in local.spec.files : try(file.source, "")], []))
  images  = compact(flatten([try(local.spec.sandboxImage, ""), try([for image in local.spec.images : image], [])]))
  local_paths = concat(
    # Checking the lock reads the files of every architecture, not only the machine's.
    flatten([for path in concat(
      [for url in compact(local.locations) : url if !can(regex("://", url))],
      [for image in local.images : image if can(regex("^\\.{0,2}/|\\.(tar|tar\\.gz|tgz)$", image))],
      try([for entry in local.spec.packages : entry if can(regex("\\.deb$", entry))], []),
    ) : [for arch in local.archs : replace(path, "{arch}", arch)]]),
    # fileexists fails on a folder, which then stands for its files.
    flatten([for path in local.sources : can(fileexists("${dirname(local.spec_path)}/${path}")) ? [path] : [
      for name in fileset("${dirname(local.spec_path)}/${path}", "**") : "${path}/${name}"
    ]]),
    compact(flatten(try([for hook in local.spec.hooks : [try(hook.source, ""), try(hook.inputs, [])]], []))),
  )

  # Only what the spec names leaves this computer: its folder may also hold disks and tokens.
  inputs = distinct(concat(
    [local.spec_path],
    fileexists(local.lock_path) ? [local.lock_path] : [],
    [for path in local.local_paths : abspath("${dirname(local.spec_path)}/${path}") if substr(path, 0, 1) != "/"],
  ))
}
