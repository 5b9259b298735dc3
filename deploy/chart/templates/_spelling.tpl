{{/* A name, and that name without each of its letters. Two names are near if they share one of these. */}}
{{- define "fantail.shortenings" -}}
{{- $name := regexReplaceAll "[^a-z0-9]" (lower . | trunc 64) "" }}
{{- $name }}
{{- range $index := until (len $name) }} {{ substr 0 $index $name }}{{ substr (add1 $index | int) -1 $name }}{{ end }}
{{- end }}

{{/* Takes an unknown name and the known ones. Gives one that is a slip of the finger away, or nothing. */}}
{{- define "fantail.nearest" -}}
{{- $shortenings := include "fantail.shortenings" (first .) | splitList " " }}
{{- $nearest := "" }}
{{- range $known := last . }}
  {{- range include "fantail.shortenings" $known | splitList " " }}
    {{- if has . $shortenings }}{{ $nearest = $nearest | default $known }}{{ end }}
  {{- end }}
{{- end }}
{{- $nearest }}
{{- end }}

{{/* Takes the values of a section, its path, its known names, and whether it refuses all others. */}}
{{- define "fantail.checkNames" -}}
{{- $prefix := ternary "" (printf "%s." .path) (empty .path) }}
{{- range $name, $value := .values }}
  {{- if not (has $name $.known) }}
    {{- $inner := "" }}
    {{- if and (kindIs "map" $value) $value }}{{ $inner = keys $value | sortAlpha | first | printf ".%s" }}{{ end }}
    {{- $unknown := printf "%q is not a value of this chart" (print $prefix $name $inner) }}
    {{- with include "fantail.nearest" (list $name $.known) }}
      {{- fail (printf "%s. Did you mean %q?" $unknown (print $prefix . $inner)) }}
    {{- end }}
    {{- if $.isClosed }}
      {{- fail (printf "%s. Under %s there are: %s." $unknown $.path (join ", " $.known)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "fantail.checkSpelling" -}}
{{- $names := .Files.Get "files/names.yaml" | fromYaml }}
{{- range $path, $known := merge dict $names.open $names.closed }}
  {{- $section := $.Values }}
  {{- range splitList "." $path | compact }}{{ $section = get $section . | default dict }}{{ end }}
  {{- include "fantail.checkNames" (dict "values" $section "path" $path "known" $known "isClosed" (hasKey $names.closed $path)) }}
{{- end }}

{{- include "fantail.checkNames" (dict "values" .Values.settings "path" "settings" "known" $names.variables) }}
{{- range $variable := .Values.operatorConfig.extraEnv }}
  {{- if not (has .name $names.variables) }}
    {{- with include "fantail.nearest" (list .name $names.variables) }}
      {{- fail (printf "operatorConfig.extraEnv has %q, which is no setting. Did you mean %q?" $variable.name .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
