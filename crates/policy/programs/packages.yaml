# Build tools and package managers: what they wrap, and what they publish.
npm yarn bun lerna:
  flags: >-
    --prefix|-C|--dir|--cwd= -w|--workspace= -F|--filter= --registry= --tag= --access= --otp= --userconfig=
    --loglevel= -e|--eval= -g|--global -f|--force -D|--save-dev|--dev
  opaque: true
  cases: &npm-commands
    - { flag: --dry-run }
    - { sub: publish|npm publish|workspace * publish|workspace * npm publish|workspaces foreach npm publish|recursive publish, hazard: publish }
    - { sub: unpublish|deprecate|dist-tag rm|dist-tag add|owner rm|owner add|token revoke|access set|access revoke, hazard: publish }
    - { sub: exec|x|dlx, style: ordered, runs: args }
    # yarn, pnpm and bun start a dependency's program by its name.
    - { value: { "1": prisma|vercel|netlify|wrangler|changeset|firebase|supabase|semantic-release|release-it|lerna|cdk|sst|serverless|sls|rimraf|vsce }, runs: args }
    - { sub: install|i|ci|add|update|upgrade|view|info|audit|outdated, network: true }
    - { flag: -e, code: -e }
    - { sub: run, word: "-", code: stdin }
pnpm: { flags: -C|--dir= -F|--filter= --registry= --tag= --access=, opaque: true, cases: *npm-commands }
npx pnpx bunx uvx: { style: ordered, flags: -p|--package= --from= --with= -c|--call=, opaque: true, runs: args, shell: -c }
pip pipx:
  flags: -r|--requirement= -t|--target= -i|--index-url= -e|--editable= -U|--upgrade -y|--yes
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
    - { word: "*MavenLocal|*publishLocal|*publishM2" }
    - { word: "publish*|+publish*|*[:/]publish*|uploadArchives|deploy|sonatypeRelease", unless: -m, hazard: publish }
    - { word: flywayClean, hazard: database-delete }
dotnet nuget choco:
  opaque: true
  cases:
    - { sub: nuget push|nuget delete|push|delete, hazard: publish }
    - { sub: ef database drop, hazard: database-delete }
dart flutter pod vsce ovsx jsr changeset cabal stack luarocks conan wasm-pack expo eas oras crane ko buf skopeo regctl fastlane:
  opaque: true
  cases:
    - { flag: --dry-run|-n }
    - { word: publish|unpublish|push|upload|upload_*|submit|deliver|supply|pilot, hazard: publish }
    - { sub: delete|* delete|tag rm, hazard: remote-delete }
    - { sub: copy|cp|sync, value: { last: "docker://*|*.*/*" }, hazard: publish }
semantic-release release-it np: { opaque: true, cases: [{ unless: --dry-run|-d|--preview, hazard: publish }] }
gh-pages dput dupload surge: { opaque: true, cases: [{ unless: --no-push|--simulate, hazard: publish }] }
goreleaser: { opaque: true, cases: [{ sub: release, unless: --snapshot|--skip*, hazard: publish }] }
mix rebar3:
  opaque: true
  cases:
    - { word: hex.publish|hex.retire|publish, unless: --dry-run, hazard: publish }
    - { word: ecto.drop|ecto.reset, hazard: database-delete }
make gmake: { flags: -C|--directory= -f|--file|--makefile= -I= -o= -W= -j|--jobs=? -n|--dry-run -B|--always-make, folder: -C, opaque: true }
# Their words are the names of tasks, tests or local packages. The gate sees what a task runs.
? just task mage invoke nox tox ninja meson cmake ctest bazel bazelisk buck2 scons turbo nx grunt gulp pytest py.test
  unittest jest vitest mocha ava playwright cypress rspec phpunit pest behave bats composer rustup nvm asdf sdk volta
  corepack vcpkg swift zig nimble cpanm ghcup pre-commit jupyter ranlib libtool coverage pm2 adb java kotlin scala erl iex
  elixir tsc eslint ruff mypy pylint flake8 rubocop webpack vite next ng kustomize keytool nix nix-* clippy-* cargo-*
  pyenv-* rbenv-* llvm-* x86_64-* aarch64-* arm-* git-* docker-*
: opaque: true
# Formatters, which rewrite the files that they are given.
black isort rustfmt: { opaque: true, flags: --config|--config-path|--settings-path=, cases: [{ unless: --check*|--diff, writes: args }] }
gofmt goimports shfmt prettier: { opaque: true, flags: --config|--ignore-path=, reads: args, cases: [{ flag: -w|--write, writes: args }] }
clang-format autopep8 yapf: { opaque: true, flags: --style=, reads: args, cases: [{ flag: -i|--in-place, writes: args }] }
