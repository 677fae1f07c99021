@echo off
rem Installs TRT Studio for this user, with a Start menu entry. --help lists the options.
setlocal
set "found="
for %%P in ("py -3.13" "py -3.12" "py -3.11" "py -3.14" "python") do if not defined found (
    %%~P -c "import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12), (3, 13), (3, 14)])" >nul 2>&1 && set "found=%%~P"
)
if not defined found (
    echo TRT Studio needs Python 3.11 to 3.14, and none was found. Install one from python.org, and run this again.
    pause
    exit /b 1
)
%found% "%~dp0installer\install.py" %*
set "status=%errorlevel%"
rem A double click gives no arguments, and its window would close before it could be read.
if "%~1"=="" pause
exit /b %status%
