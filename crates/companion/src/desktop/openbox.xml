<?xml version="1.0" encoding="UTF-8"?>
<!-- Openbox's own key and mouse bindings apply, such as Alt+Tab and Alt+F4. -->
<openbox_config xmlns="http://openbox.org/3.4/rc">
  <desktops><number>1</number></desktops>
  <theme>
    <keepBorder>no</keepBorder>
    <!-- There is no task bar from which a minimised window could come back. -->
    <titleLayout>LMC</titleLayout>
  </theme>
  <applications>
    <application type="normal"><focus>yes</focus></application>
    <application role="browser"><maximized>yes</maximized></application>
  </applications>
</openbox_config>
