{{- .Files.Get "definitions.yaml"}}
