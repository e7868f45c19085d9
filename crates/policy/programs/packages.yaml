# Build tools and package managers: what they wrap, and what they publish.
npm yarn bun lerna:
  flags: >-
    --prefix|-C|--dir|--cwd= -w|--workspace= -F|--filter= --registry= --tag= --access= --otp= --userconfig=
    --loglevel= -e|--eval=
  opaque: true
  cases: &npm-commands
    - { flag: --dry-run }
    - { sub: publish|npm publish|workspace * publish|workspace * npm publish|workspaces foreach npm publish|recursive publish, hazard: publish }
    - { sub: unpublish|deprecate|dist-tag rm|dist-tag add|owner rm|owner add|token revoke|access set|access revoke, hazard: publish }
    - { sub: exec|x|dlx, style: ordered, runs: args }
    - { sub: prisma|vercel|wrangler|changeset|firebase|semantic-release, cases: [{ word: reset|publish|deploy, hazard: deploy }] }
    - { sub: install|i|ci|add|update|upgrade|view|info|audit|outdated, network: true }
    - { flag: -e, code: -e }
pnpm: { flags: -C|--dir= -F|--filter= --registry= --tag= --access=, opaque: true, cases: *npm-commands }
npx pnpx bunx uvx: { style: ordered, flags: -p|--package= --from= --with= -c|--call=, opaque: true, runs: args, shell: -c }
pip pipx:
  flags: -r|--requirement= -t|--target= -i|--index-url= -e|--editable=
  opaque: true
  cases:
    - { sub: list|show|freeze|check, opaque: false }
    - { sub: install|download|wheel, network: true }
    - { sub: run, style: ordered, runs: args }
uv poetry pdm hatch flit rye pipenv pixi maturin conda mamba micromamba bundle:
  style: ordered
  flags: --directory|-C= --project=
  opaque: true
  cases:
    - { sub: shell.* hook|shell hook, prints: "=:" }
    - { sub: publish|upload, cases: [{ unless: --dry-run, hazard: publish }] }
    - { sub: run|exec|tool run, style: ordered, flags: --with= -p|--python|--prefix= -n|--name= --extra= --group= --package=, runs: args }
twine anaconda setup.py: { opaque: true, cases: [{ word: upload|register, hazard: publish }] }
cargo:
  flags: -p|--package= --manifest-path= --config= -Z= --features= --bin= --test= --example=
  opaque: true
  cases:
    - { flag: --dry-run|-n }
    - { sub: publish|yank|+* publish|+* yank|workspaces publish|ws publish, hazard: publish }
    - { sub: owner, flag: -a|--add|-r|--remove, hazard: publish }
    - { sub: release, flag: -x|--execute, hazard: publish }
    - { sub: sqlx database drop|sqlx database reset, hazard: database-delete }
gem: { opaque: true, cases: [{ sub: push|yank, hazard: publish }] }
mvn mvnw: { style: words, opaque: true, cases: [{ word: "deploy|deploy:*|*:deploy|release:perform", hazard: publish }, { word: "flyway:clean", hazard: database-delete }] }
gradle gradlew sbt lein:
  flags: -x|--exclude-task= -m|--dry-run --tests=
  opaque: true
  cases:
    - { word: "*MavenLocal|publishLocal|publishM2" }
    - { word: "publish*|*:publish*|uploadArchives|deploy|sonatypeRelease", unless: -m, hazard: publish }
    - { word: flywayClean, hazard: database-delete }
dotnet nuget choco:
  opaque: true
  cases:
    - { sub: nuget push|nuget delete|push|delete, hazard: publish }
    - { sub: ef database drop, hazard: database-delete }
dart flutter pod vsce ovsx jsr changeset cabal stack luarocks conan wasm-pack expo eas oras crane ko buf:
  opaque: true
  cases:
    - { flag: --dry-run|-n }
    - { word: publish|unpublish|push|upload|submit, hazard: publish }
semantic-release release-it np: { opaque: true, cases: [{ unless: --dry-run|-d|--preview, hazard: publish }] }
goreleaser: { opaque: true, cases: [{ sub: release, unless: --snapshot|--skip*, hazard: publish }] }
mix rebar3:
  opaque: true
  cases:
    - { word: hex.publish|hex.retire|publish, unless: --dry-run, hazard: publish }
    - { word: ecto.drop|ecto.reset, hazard: database-delete }
