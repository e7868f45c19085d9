# Programs that run other commands or code.
sh bash dash zsh ksh ash mksh fish csh tcsh rbash:
  style: ordered
  flags: -o= -O= --rcfile|--init-file=
  cases:
    - { flag: -n, reads: 1 }
    - { flag: -c, shell: 1, parameters: 2.. }
    - { flag: -s, shell: stdin, parameters: =sh args }
    - { shell: "1#script|stdin", parameters: args }
env:
  style: ordered
  flags: -u|--unset= -C|--chdir= -S|--split-string=
  folder: -C
  cases:
    - { flag: -S, shell: -S args }
    - { sub: "-", style: ordered, runs: args }
    - { word: "*", runs: args }
    - { prints: secret }
sudo doas pkexec run0:
  style: ordered
  flags: -u|--user= -g|--group= -D|--chdir= -p|--prompt= -C= -T= -R= -U= -e|--edit -s|--shell -i|--login -l|--list
  opaque: true
  folder: -D
  cases:
    - { flag: -e, writes: args }
    - { flag: -l }
    - { flag: -s|-i, shell: "args|stdin" }
    - { runs: args }
su runuser:
  flags: -c|--command= -s|--shell= -u|--user= -g=
  opaque: true
  cases: [{ flag: -u, runs: args }, { shell: "-c|stdin" }]
command: { style: ordered, cases: [{ flag: -v|-V, prints: "args#program" }, { runs: args }] }
exec: { style: ordered, flags: -a=, runs: args }
? nohup setsid nice ionice stdbuf unbuffer chronic caffeinate fakeroot eatmydata catchsegv setpriv
  prlimit torsocks proxychains xvfb-run dbus-run-session valgrind tini dumb-init ccache
: style: ordered
  flags: -n|--adjustment= -c|--class= -i= -o= -e= -s=
  runs: args
time: { style: ordered, flags: -o|--output= -f|--format=, writes: -o, runs: args }
strace ltrace: { style: ordered, flags: -o|--output= -e= -p= -s=, writes: -o, runs: args }
busybox toybox coreutils: { style: ordered, becomes: args }
timeout taskset chrt gosu su-exec faketime: { style: ordered, flags: -s|--signal= -k|--kill-after=, runs: 2.. }
chroot: { style: ordered, flags: --userspec=, opaque: true, runs: 2.. }
unshare nsenter systemd-run: { style: ordered, flags: -t|--target= --unit=, opaque: true, runs: args }
flock:
  style: ordered
  flags: -w|--timeout= -E=
  cases: [{ sub: "* -c", shell: 1 }, { runs: 2.. }]
watch: { style: ordered, flags: -n|--interval=, shell: args }
script: { flags: -c|--command=, writes: 1, shell: -c }
sshpass: { style: ordered, flags: -p= -f=, runs: args }
xargs:
  style: ordered
  flags: -I|-J= -i|--replace=? -n|--max-args= -P|--max-procs= -L|--max-lines= -d|--delimiter= -a|--arg-file= -s= -E=
  runs: args
  feeds: -a#text|stdin
  placeholder: -I|-i|={}
parallel: { style: ordered, flags: -j|--jobs= -n= -N=, opaque: true, runs: args, feeds: stdin, placeholder: "={}" }
hyperfine: { flags: -w|--warmup= -r|--runs= -p|--prepare= -n= --export-json=, shell: 1 }
tmux:
  style: ordered
  flags: -L= -S= -f=
  opaque: true
  cases:
    - { sub: new|new-session|new-window|split-window|run-shell, style: ordered, flags: -s= -n= -t= -c= -x= -y=, shell: args }
screen: { style: ordered, flags: -S= -p= -X=!, opaque: true, cases: [{ unless: -X|-r|-x|-l, runs: args }] }
nix-shell: { flags: --run|--command=, opaque: true, shell: --run }
sg: { flags: -c= -p|--pattern= -r|--rewrite=, opaque: true, shell: -c }
cross-env dotenv: { style: ordered, flags: -e= -f=, opaque: true, runs: args }

python pypy ipython:
  style: ordered
  flags: -c=! -m=! -W= -X=
  cases:
    - { value: { -m: json.tool }, reads: 1, writes: 2 }
    # A dotted name is a library's or the project's own module, and no program.
    - { value: { -m: "*.*" }, opaque: true }
    - { flag: -m, becomes: -m args }
    - { value: { "1": "*manage.py|*setup.py" }, unless: -c, becomes: args }
    - { code: "-c|1#script|stdin", opaque: true }
node nodejs tsx ts-node:
  style: ordered
  flags: -e|--eval|-p|--print= -r|--require= --import= --loader=
  code: -e|1#script|stdin
  opaque: true
deno:
  opaque: true
  cases:
    - { sub: eval, code: 1 }
    - { sub: publish, unless: --dry-run, hazard: publish }
    - { sub: run, value: { "1": "http*://*" }, hazard: download-run }
    - { sub: run, code: "1#script" }
perl ruby:
  style: ordered
  flags: -e|-E= -i=? -M=? -I= -r=
  code: -e|1#script|stdin
  opaque: true
  cases: [{ flag: -i, writes: args }]
php: { style: ordered, flags: -r= -d= -S=, opaque: true, code: "-r|1#script|stdin", cases: [{ sub: artisan|*bin/console, becomes: =artisan args }] }
pwsh powershell:
  style: words
  flags: -c|-Command|-command=
  opaque: true
  code: -c|1#script|stdin
  # A lone cmdlet with its arguments reads as it would in sh.
  cases: [{ value: { -c: "*[$(){}`]*" } }, { flag: -c, shell: -c }]
Remove-Item Clear-Content: { style: words, deletes: args }
Stop-Computer Restart-Computer: { hazard: power }
lua luajit Rscript julia osascript tclsh:
  { style: ordered, flags: -e|-c|-Command=, code: "-e|1#script|stdin", opaque: true }
# They print shell set-up for `eval`, whose commands the gate sees.
pyenv rbenv nodenv goenv jenv fnm mise direnv opam brew zoxide starship:
  opaque: true
  cases:
    - { sub: init|virtualenv-init|env|activate|hook|export|shellenv, prints: "=:" }
    - { sub: exec, style: ordered, runs: args }
ssh-agent dircolors: { opaque: true, prints: "=:" }
